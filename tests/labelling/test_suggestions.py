import csv
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from blackbox_adapt import BbadaptError, fit, suggest
from blackbox_adapt.cli import main
from tests.toys import CLASSES, SIZE, colour_images, write_folder

IMAGES, LABELS = colour_images(8, noise=0.01)


@pytest.fixture
def pool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_folder(Path("pool"), IMAGES, LABELS)


def run(words):
    return CliRunner().invoke(main, f"suggest --encoder pca {words}", catch_exceptions=False)


def fill_in(manifest):
    """As a person would. Returns the labels that were there before."""
    header, *rows = csv.reader(Path(manifest).read_text(encoding="utf-8-sig").splitlines())
    with Path(manifest).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *([path, Path(path).parent.name] for path, _ in rows)])
    return [label for _, label in rows]


def test_the_picks_cover_rare_kinds_and_kinds_without_a_label():
    images, labels = IMAGES[:10] + IMAGES[-2:], LABELS[:10] + LABELS[-2:]
    assert sorted(labels[each.index] for each in suggest(images, 3, encoder="pca")) == CLASSES
    blue = colour_images(2, seed=1, noise=0.01)[0][:2]
    picks = suggest(images, 2, data={"blue": blue}, encoder="pca")
    assert sorted(labels[each.index] for each in picks) == ["green", "red"]


def test_two_rounds_of_labelling_end_in_a_fit(pool):
    assert "Wrote 3 images" in run("pool --count 3 --out rounds/1.csv").stdout
    assert fill_in("rounds/1.csv") == ["", "", ""]
    run("pool --count 4 --data rounds/1.csv --merge --out 2.csv")
    before = fill_in("2.csv")
    assert before[:4] == [""] * 4 and sorted(before[4:]) == CLASSES
    adapter = fit("none", "2.csv", encoder="pca", size=SIZE)
    assert len(set(adapter.manifest.training_digests)) == 7
    assert [each.label for each in adapter.predict(IMAGES)] == LABELS


def test_odd_names_are_read_back_and_are_no_formulas(pool):
    names = ["=1+1.png", 'a, "b".png', "é;-x.png", "line\nbreak.png"]
    for name, file in zip(names, sorted(pool.glob("*/*.png"))[::6], strict=True):
        shutil.copy(file, name)
    suggest(names, 4, out="odd.csv", encoder="pca")
    header, *lines = Path("odd.csv").read_text(encoding="utf-8-sig").splitlines()
    assert len(lines) == 4 and not any(line.startswith("=") for line in lines)
    Path("odd.csv").write_text(
        "\n".join([header, *(line + "ab"[n % 2] for n, line in enumerate(lines))]), "utf-8"
    )
    assert len(fit("none", "odd.csv", encoder="pca", size=SIZE).manifest.training_digests) == 4


def test_labelled_test_repeated_and_broken_images_are_never_suggested(pool, caplog):
    write_folder(pool / "done/train", IMAGES[:2], LABELS[:2])
    write_folder(pool / "done/test", *colour_images(1, seed=1))
    shutil.copy(pool / "red/red-20.png", pool / "red/again.png")
    (pool / "broken.png").write_bytes(b"no image")
    names = [each.name for each in suggest(pool, 100, data=(pool / "done").resolve(), encoder="pca")]
    assert len(names) == 22 and not any("done" in name or name.endswith("blue-0.png") for name in names)
    assert "broken.png" in caplog.text and "Only 22 images" in caplog.text


def test_only_the_sample_is_read_and_the_seed_fixes_it(caplog):
    class Many:
        def __init__(self):
            self.read = set()

        def __len__(self):
            return 100_000

        def __getitem__(self, index):
            self.read.add(index)
            return IMAGES[index % 24]

    first, again = Many(), Many()
    assert suggest(first, 3, sample=12, encoder="pca") == suggest(again, 3, sample=12, encoder="pca")
    assert len(first.read) == 12 and max(first.read) > 50_000
    assert "12 of the 100,000" in caplog.text


def test_labels_that_somebody_typed_are_never_overwritten(pool):
    assert [run("pool --count 2 --out next.csv").exit_code for _ in range(2)] == [0, 0]
    fill_in("next.csv")
    typed = Path("next.csv").read_bytes()
    assert "may hold labels" in run("pool --count 2 --out next.csv").stderr
    assert Path("next.csv").read_bytes() == typed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"count": 0}, "--count must be"),
        ({"count": 2001}, "from 1 to 2,000"),
        ({"sample": 1}, "--sample must be"),
        ({"out": "next.xlsx"}, r"a \.csv file"),
        ({"merge": True}, "needs both"),
        ({"encoder": "none"}, "needs an encoder"),
        ({"data": "pool"}, "nothing to suggest"),
        ({"images": ["pool", "poool"]}, "poool"),
        ({"images": IMAGES, "out": "next.csv"}, "not files"),
    ],
)
def test_mistakes_are_named(pool, change, message):
    with pytest.raises(BbadaptError, match=message):
        suggest(**{"images": pool, "count": 2, "encoder": "pca"} | change)
