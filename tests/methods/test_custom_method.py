import json

import pytest
from click.testing import CliRunner

from blackbox_adapt import Adapter, BbadaptError, compare
from blackbox_adapt.cli import main
from tests.toys import colour_images, colour_provider, named_colour_provider, write_folder

PROMPT, OPTIMISER = "examples.custom_method:ToneCurve", "examples.custom_method:RankedSearch"


def test_the_example_learns_from_the_command_line_and_loads_when_trusted(tmp_path):
    train = write_folder(tmp_path / "train", *colour_images(8))
    test = write_folder(tmp_path / "test", *colour_images(20, seed=1))
    words = ["fit", "--provider", "tests.toys:named_colour_provider", "--method", "vp", "--json"]
    words += ["--data", train, "--test", test, "--out", tmp_path / "out", "--set", "directions=4"]
    words += ["--set", f"prompt={PROMPT}", "--set", f"optimiser={OPTIMISER}"]
    results = json.loads(CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).stdout)
    assert results["accuracy"] > results["zero_shot_accuracy"] + 0.25

    with pytest.raises(BbadaptError, match="--trust-code"):
        Adapter.load(tmp_path / "out")
    adapter = Adapter.load(tmp_path / "out", named_colour_provider(), trust_code=True)
    assert adapter.evaluate(test)["accuracy"] == results["accuracy"]


def test_each_class_combines_with_built_in_ones():
    rows = compare(
        colour_provider(),
        colour_images(8),
        test=colour_images(20, seed=1),
        methods=["prompt=vp", "optimiser=vp"],
        settings={"prompt.prompt": PROMPT, "optimiser.optimiser": OPTIMISER},
        budget=1000,
        seeds=[0],
    )["rows"]
    assert all(row["accuracy"] > rows[0]["accuracy"] for row in rows[1:])
