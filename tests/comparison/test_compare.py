import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from blackbox_adapt import BbadaptError, ProviderError, compare, fit
from blackbox_adapt.cli import main
from blackbox_adapt.comparison.contenders import contenders
from blackbox_adapt.comparison.planning import plan_comparison
from blackbox_adapt.comparison.table import table_rows
from tests.toys import SIZE, colour_images, colour_logits, colour_provider, write_folder

TRAIN, TEST = colour_images(8), colour_images(10, seed=1)
SMALL = {"test": TEST, "methods": ["vp", "bar"], "seeds": [0], "budget": 200, "encoder": "none"}


def paid(function=colour_logits):
    return colour_provider(function, name="colours", price=0.01)


def settings_of(*methods, **options):
    options = {"preset": None, "settings": None, "encoder": None, "readout": False} | options
    return {name: each["settings"] for name, each in contenders(methods, **options).items()}


@pytest.fixture
def command(tmp_path):
    write_folder(tmp_path / "data/train", *TRAIN)
    write_folder(tmp_path / "data/test", *TEST)
    words = ["compare", "--provider", "tests.toys:named_colour_provider", "--encoder", "pca"]
    words += ["--data", str(tmp_path / "data"), "--out", str(tmp_path / "out")]
    return lambda rest: CliRunner().invoke(main, words + rest.split(), catch_exceptions=False)


def test_every_method_gets_a_row_and_the_same_command_repeats_it(command, tmp_path):
    table = command("--budget 300 --seeds 0,1").stdout
    assert all(
        name in table
        for name in ("zero-shot", "local classifier", "95% interval", "gated", "blackvip", "bar", "vp")
    )
    assert (tmp_path / "out/comparison.png").read_bytes().startswith(b"\x89PNG")
    saved = json.loads((tmp_path / "out/comparison.json").read_text())
    assert all(row["seeds"] == [0, 1] and row["images"] <= 300 for row in saved["rows"])
    assert all((tmp_path / "out" / run["folder"] / "adapter.json").exists() for run in saved["runs"])

    again = command("--budget 300 --seeds 0,1 --json")
    assert "8 of them finished" in again.stderr
    assert json.loads(again.stdout) == saved | {"out": str(tmp_path / "out")}


def test_a_dry_run_plans_the_total_and_spending_needs_consent(command, tmp_path):
    words = "--methods vp --method bar --budgets 200,400 --seed 0 -o price=0.01"
    plan = json.loads(command(f"{words} --dry-run --json").stdout)["plan"]
    assert plan["images"] == 2 * (200 + 400) + 4 * 60 and plan["cost_usd"] == pytest.approx(14.4)
    refused = command(words)
    assert refused.exit_code == 1 and "1,440 images for $14.40" in refused.stderr
    assert not (tmp_path / "out").exists()


def test_each_point_is_the_test_accuracy_of_a_plain_fit():
    rows = compare(colour_provider(), TRAIN, **SMALL | {"methods": ["vp"], "budget": [600, 100]})["rows"]
    assert [(row["method"], row["budget"]) for row in rows] == [("zero-shot", 0), ("vp", 100), ("vp", 600)]
    for row in rows[1:]:
        alone = fit(colour_provider(), TRAIN, test=TEST, method="vp", budget=row["budget"]).results
        assert (row["accuracy"], row["images"]) == (alone["accuracy"], alone["images_used"])
        assert rows[0]["accuracy"] == alone["zero_shot_accuracy"]


def test_the_cache_saves_money_and_flatters_no_method():
    provider = paid()
    results = compare(provider, TRAIN, **SMALL | {"methods": ["vp", "twin=vp"]})
    _, first, twin = results["rows"]
    assert twin == first | {"method": "twin"}
    assert results["cost_usd"] == pytest.approx(sum(provider.sent) / 100)
    assert results["images_sent"] < 1.2 * first["images"]


def test_an_interrupted_comparison_resumes_within_one_cap(tmp_path):
    def failing(images):
        if sum(broken.sent) > 1500:
            raise ProviderError("down")
        return colour_logits(images)

    broken, mended = paid(failing), paid()
    options = SMALL | {"budget": 1000, "max_cost": 21.2, "out": tmp_path}
    with pytest.raises(BbadaptError, match="down"):
        compare(broken, TRAIN, **options)
    assert [bool(run.result) for run in plan_comparison(mended, TRAIN, **options).runs] == [True, False]
    resumed = compare(mended, TRAIN, **options)
    assert resumed["cost_usd"] == pytest.approx(sum(broken.sent + mended.sent) / 100)
    assert resumed["cost_usd"] <= 21.2
    assert resumed["rows"] == compare(paid(), TRAIN, **options | {"out": None})["rows"]
    with pytest.raises(BbadaptError, match="--max-cost is too small"):
        compare(mended, TRAIN, **options | {"seeds": [0, 1], "max_cost": 30})


def test_without_a_budget_the_cap_is_shared_equally():
    provider = paid()
    rows = compare(provider, TRAIN, **SMALL | {"budget": None, "max_cost": 6})["rows"]
    assert rows[1]["budget"] == rows[2]["budget"] > 200
    assert sum(provider.sent) <= 600


def test_other_test_images_are_scored_anew(tmp_path):
    compare(paid(), TRAIN, **SMALL, out=tmp_path)
    results = compare(paid(), TRAIN, **SMALL | {"test": colour_images(2, seed=2)}, out=tmp_path)
    assert all(sum(map(sum, run["test"]["confusion"])) == 6 for run in results["runs"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"test": None}, "Add --test"),
        ({"budget": None}, "may cost money"),
        ({"budget": [200, 10]}, "vp: --budget 10 is too small"),
        ({"max_cost": 5}, "--max-cost is too small"),
        ({"seeds": []}, "at least one seed"),
        ({"methods": []}, "at least one method"),
        ({"methods": ["vp", "vip"]}, "Unknown method"),
        ({"methods": ["vp", "vp"]}, "listed twice"),
        ({"methods": ["../x=vp"]}, "cannot name a method"),
        ({"methods": ["gated"], "preset": "eurosat"}, "published settings"),
        ({"settings": {"bar.optimiser": "adam"}}, "bar: Unknown optimiser"),
        ({"settings": {"gated.radius": 1}}, "names no method"),
        ({"settings": {"vp.readout": True}}, "all methods get a readout"),
    ],
)
def test_mistakes_are_found_before_any_image_is_sent(change, message):
    provider = paid()
    with pytest.raises(BbadaptError, match=message):
        compare(provider, TRAIN, **SMALL | change)
    assert not provider.sent


def test_readouts_are_alike():
    plain = settings_of("gated", "bar", "vp", "none", encoder="pca")
    assert {(each["readout"], each["unnamed_mapping"]) for each in plain.values()} == {(False, "multi-label")}
    assert [each["encoder"] for each in plain.values()] == ["pca", "none", "none", "none"]
    full = list(settings_of("gated", "blackvip", "vp", readout=True).values())
    assert full[0]["readout"] and all(each == full[0] for each in full)


@pytest.mark.parametrize("readout", [False, True])
def test_labels_that_are_not_the_classes_give_no_prompt_in_place_of_zero_shot(readout):
    methods = ["none", "gated", "blackvip", "vp"]
    options = SMALL | {"methods": methods, "readout": readout, "encoder": "pca"}
    rows = compare(colour_provider(labels=["a", "b", "c"]), TRAIN, **options)["rows"]
    assert [row["method"] for row in rows] == ["no prompt", "local head", *methods]
    assert (rows[0]["accuracy"], rows[0]["images"]) == (rows[2]["accuracy"], 24)
    assert rows[1]["accuracy"] == fit(None, TRAIN, test=TEST, encoder="pca", size=SIZE).results["accuracy"]


def test_methods_that_need_no_encoder_are_compared_where_none_loads(tmp_path):
    results = compare(colour_provider(), TRAIN, **SMALL | {"encoder": str(tmp_path)})
    assert [row["method"] for row in results["rows"]] == ["zero-shot", "vp", "bar"]
    assert "no row for the local classifier" in results["notes"][-1]


def test_rows_give_the_mean_and_the_sample_deviation():
    fits = [
        {"method": "vp", "budget": 9, "seed": seed, "images": images, "accuracy": accuracy}
        for seed, images, accuracy in [(0, 4, 0.5), (1, 5, 0.6), (2, 9, 0.7)]
    ]
    (row,) = table_rows([each | {"test_images": 100} for each in fits], 0.5)
    assert [row[key] for key in ("accuracy", "accuracy_sd", "cost_usd")] == pytest.approx([0.6, 0.1, 3])
    assert row["accuracy_interval"] == pytest.approx([0.502, 0.691], abs=0.001)


def test_a_wrong_method_is_reported_without_torch():
    script = (
        "import sys; from click.testing import CliRunner; from blackbox_adapt.cli import main\n"
        "result = CliRunner().invoke(main, 'compare --provider http --data demo --methods vip'.split())\n"
        "assert 'Unknown method' in result.stderr and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
