"""What an earlier release stored, which every later one must open."""

import json
import shutil
from pathlib import Path

import pytest

from blackbox_adapt import Adapter, fit
from tests.toys import colour_provider

FORMAT_1 = Path(__file__).parents[1] / "format_1"


@pytest.mark.parametrize("name", ["prompt-only", "readout"])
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
