"""What an earlier release stored, which every later one must open."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from blackbox_adapt import Adapter, fit, plan_fit
from blackbox_adapt.comparison.planning import plan_comparison
from tests.toys import as_tensor, colour_images, colour_provider

FORMAT_1 = Path(__file__).parents[1] / "format_1"


@pytest.mark.parametrize("name", ["prompt-only", "readout", "captions"])
def test_adapters_of_format_1_predict_as_they_did(name):
    folder = FORMAT_1 / name
    expected = json.loads((folder / "expected.json").read_text())
    predictions = Adapter.load(folder, colour_provider()).predict(
        sorted(folder.parent.glob("images/*/*.png"))
    )
    assert [each.label for each in predictions] == expected["labels"]
    assert [each.confidence for each in predictions] == pytest.approx(expected["confidences"], abs=0.01)


def test_a_run_of_format_1_goes_on_from_its_checkpoint_and_cache(tmp_path, private_cache):
    shutil.copytree(FORMAT_1 / "cache", private_cache, dirs_exist_ok=True)
    out = shutil.copytree(FORMAT_1 / "resumable", tmp_path / "out")
    provider = colour_provider(name="colours")
    # The changelog's settings for a run of 0.1.0. This one had sent 36 images, 24 of them in three steps.
    settings = {"radius": 0.3, "step_size": 0.03, "temperature": 1, "cell": 16}
    results = fit(provider, FORMAT_1 / "images", method="vp", settings=settings, budget=62, out=out).results
    assert provider.sent == [8, 8, 6]
    assert (results["steps"], results["images_sent"]) == (5, 58)


def test_an_adapter_that_captions_becomes_the_caption_method_with_its_pixels_and_results(tmp_path):
    expected = json.loads((FORMAT_1 / "captions/expected.json").read_text())
    Adapter.load(FORMAT_1 / "captions").save(tmp_path)
    adapter = Adapter.load(tmp_path)
    images = as_tensor([Image.open(path) for path in sorted(FORMAT_1.glob("images/*/*.png"))])
    sums = adapter.preprocessor()(images).sum((1, 2, 3)).tolist()
    assert sums == pytest.approx(expected["pixel_sums"], abs=5)
    del expected["results"]["captioned_share"]
    for key, value in (expected["results"] | {"method": "caption"}).items():
        if key == "test":
            assert adapter.results[key].items() >= value.items()
        else:
            assert adapter.results[key] == value


def test_an_unfinished_run_of_format_1_keeps_its_folder_its_spending_and_its_replies(tmp_path, private_cache):
    runs = shutil.copytree(FORMAT_1 / "unfinished", tmp_path / "runs")
    shutil.copytree(runs / "cache", private_cache, dirs_exist_ok=True)
    provider = colour_provider(name="colours", price=0.001)
    job = plan_fit(provider, colour_images(8), encoder="none", prompt_only=True, budget=720)
    out = job.identity.folder(runs, "gated")
    assert job.resumes(out)
    results = job.run(out).results
    # It had sent 348 images, among them the 24 training images.
    assert results["images_sent"] == 348 + sum(provider.sent) <= 720
    assert results["cost_usd"] == pytest.approx(results["images_sent"] / 1000)
    assert results["cache_hits"] >= 24
    assert job.finished_adapter(out).results == results


def test_a_comparison_of_format_1_keeps_its_folders_and_spending_though_the_defaults_changed(tmp_path):
    out = shutil.copytree(FORMAT_1 / "comparison", tmp_path / "out")
    options = {"methods": ["blackvip", "bar"], "encoder": "scratch", "budget": 80, "seeds": [0], "out": out}
    provider, test = colour_provider(name="colours", price=0.001), colour_images(2, seed=1)
    runs = plan_comparison(provider, colour_images(4), test=test, **options).runs
    assert {run.folder_name for run in runs} == {folder.name for folder in out.iterdir()}
    assert sum(run.meter.sent("learn") for run in runs) == 111


@pytest.mark.parametrize(("method", "fresh", "spent"), [("bar", True, 47), ("blackvip", False, 64)])
def test_an_interrupted_fit_of_format_1_counts_what_it_had_spent(method, fresh, spent, tmp_path):
    out = shutil.copytree(next(FORMAT_1.glob(f"comparison/{method}-*")), tmp_path / "out")
    record = json.loads((out / "run/run.json").read_text())
    (out / "run/run.json").write_text(json.dumps(record | {"fresh": fresh, "finished": None}))
    provider = colour_provider(name="colours", price=0.001)
    settings = {"unnamed_mapping": "multi-label", "encoder": "scratch" if method == "blackvip" else "none"}
    adapter = fit(
        provider, colour_images(4), method=method, settings=settings, budget=200, out=out, fresh=fresh
    )
    assert adapter.results["images_sent"] == spent + sum(provider.sent) <= 200
