import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

from blackbox_adapt import Adapter, fit
from blackbox_adapt.cli import main
from tests.toys import colour_images, colour_provider


@pytest.fixture
def apply(tmp_path, monkeypatch):
    """The adapter's provider was made in Python, so any attempt to call it would fail."""
    monkeypatch.chdir(tmp_path)
    fit(colour_provider(), colour_images(3), method="vp", budget=60).save("adapter")
    return lambda *paths, out="out": CliRunner().invoke(main, ["apply", "adapter", *paths, "--out", out])


def photo(path, seed=0, shape=(40, 50)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*shape, 3), np.uint8)).save(path)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_it_writes_what_the_preprocessor_makes_of_the_fully_decoded_image(apply, tmp_path):
    source = photo(tmp_path / "large.v2.jpg", shape=(500, 700))
    assert apply(source.name).exit_code == 0
    expected = Adapter.load("adapter").preprocessor()(torch.from_numpy(np.array(Image.open(source)))[None])
    np.testing.assert_array_equal(Image.open("out/large.v2.png"), expected[0])


def test_equal_stems_get_their_own_files_in_any_letter_case(apply, tmp_path):
    names = ["a/cat.png", "a/cat.jpg", "b/CAT.png", "c/cat-2.png"]
    for seed, name in enumerate(names):
        photo(tmp_path / name, seed)
    result = apply(*names)
    assert contents(tmp_path / "out").keys() == {"cat.png", "cat-3.png", "CAT-4.png", "cat-2.png"}
    assert "cat.jpg -> " in result.stdout


def test_a_second_run_replaces_only_the_output_of_the_same_source(apply, tmp_path):
    photo(tmp_path / "a/cat.png", 0), photo(tmp_path / "b/cat.png", 1)
    apply("a")
    first = contents(tmp_path / "out")["cat.png"]
    apply("b")
    assert contents(tmp_path / "out")["cat.png"] == first
    photo(tmp_path / "a/cat.png", 2)
    apply("a", "b")
    assert contents(tmp_path / "out").keys() == {"cat.png", "cat-2.png"}
    assert contents(tmp_path / "out")["cat.png"] != first


def test_inputs_are_never_overwritten_even_if_they_are_earlier_outputs(apply, tmp_path):
    for count in (2, 4):
        photo(tmp_path / "in/cat.png", seed=count)
        before = contents(tmp_path / "in")
        assert apply("in", out="in").exit_code == 0
        after = contents(tmp_path / "in")
        assert len(after) == count
        assert before.items() <= after.items()


def test_a_bad_file_loses_no_others_and_sets_the_exit_status(apply, tmp_path):
    photo(tmp_path / "in/a.png"), photo(tmp_path / "in/z.png"), photo(tmp_path / "listed.png")
    (tmp_path / "in/broken.png").write_text("not an image")
    (tmp_path / "list.csv").write_text("path\nlisted.png\n")
    (tmp_path / "empty").mkdir()
    result = apply("missing.png", "empty", "in", "list.csv")
    assert result.exit_code == 1
    assert contents(tmp_path / "out").keys() == {"a.png", "z.png", "listed.png"}
    for words in (
        "missing.png: no such file",
        "empty: holds no images",
        "broken.png: not an image",
        "3 of 6",
    ):
        assert words in result.stderr
