import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from blackbox_adapt.data import class_texts, load_task, spreadsheet_safe, stream_images
from blackbox_adapt.data.tables import text as text_tables
from blackbox_adapt.errors import DataError

CLEAN = "path,label\nimg/a.png,NA\nimg/é.png,007\n"


@pytest.fixture
def manifest(tmp_path):
    (tmp_path / "img").mkdir()
    for name, colour in [("a", "red"), ("é", "blue")]:
        Image.new("RGB", (4, 4), colour).save(tmp_path / f"img/{name}.png")

    def write(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return tmp_path / "list.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\n\n,\n"),
        "Images, March;\n\n" + CLEAN,
        CLEAN.replace("path,label", "File Name,CLASS"),
        CLEAN.replace(",", " , ").replace("\n", " \n "),
        CLEAN.replace("img/", ".\\IMG\\").replace("é", "e\u0301"),
        ",label,note,path\n0,NA,x,img/a.png\n1,007,,img/é.png",
        CLEAN + CLEAN,
    ],
)
def test_spreadsheet_forms_agree(manifest, tmp_path, text):
    train = load_task(manifest(text), size=4).train
    assert (train.classes, train.targets.tolist()) == (["007", "NA"], [0, 1])
    assert train.names == [str(tmp_path / "img/é.png"), str(tmp_path / "img/a.png")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("img/a.png,NA\n", "needs a header row with the columns path,label"),
        ("file,image,label\n", "could each be the path"),
        (CLEAN + "img/b.png,big, red\n", "line 4: more cells"),
        (CLEAN + 'img/b.png,"x\nimg/c.png,y\n', "line 4: a cell spans lines"),
        (CLEAN + "img/b.png,NA\n", "b.png: no such file"),
        (CLEAN + "img/b.png,na\n", "differ only in letter case"),
        (CLEAN + "img/a.png,007\n", "one image under two labels"),
        (CLEAN + "C:\\img\\b.png,NA\n", "Windows drive|no such file"),
        (CLEAN + "s3://bucket/b.png,NA\n", "not fetched"),
        (CLEAN + "x" * 5000 + ",NA\n", "too long"),
        (CLEAN + "a\0b.png,NA\n", "cannot be read"),
    ],
    ids=lambda value: value[-30:].replace("\0", ""),
)
def test_messages_name_the_cause(manifest, text, message):
    with pytest.raises(DataError, match=message):
        load_task(manifest(text), size=4)


def test_other_encodings_and_huge_files_are_refused(manifest, monkeypatch):
    with pytest.raises(DataError, match="CSV UTF-8"):
        load_task(manifest(CLEAN, "cp1252"), size=4)
    monkeypatch.setattr(text_tables, "MAX_TABLE_BYTES", 10)
    with pytest.raises(DataError, match="limit"):
        load_task(manifest(CLEAN), size=4)


def test_a_manifest_to_predict_needs_no_labels(manifest):
    (batch,) = stream_images(manifest("path\nimg/gone.png\nimg/a.png\n"), size=4, depth=None)
    assert (batch.errors, len(batch.pixels)) == ({0: "no such file"}, 1)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text("aZé猫07,;\"' =", min_size=1).filter(lambda s: s == " ".join(s.split())), unique=True),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_written_table_reads_back(tmp_path_factory, names, delimiter, quoting):
    path = tmp_path_factory.getbasetemp() / "texts.csv"
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        rows = [("class", "text"), *(map(spreadsheet_safe, (name, f"a {name}")) for name in reversed(names))]
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert class_texts(names, path) == [f"a {name}" for name in names]


def test_default_texts():
    readable = {"AnnualCrop": "annual crop", "sea_lake": "sea lake", "PCBDefect": "PCB defect", "猫": "猫"}
    readable |= {"001.Black_Tern": "black tern", "10_euro": "10 euro"}
    assert class_texts(list(readable)) == [f"a photo of a {name}." for name in readable.values()]
    assert class_texts(["7"]) == ['a photo of the number: "7".']


def test_given_texts():
    assert class_texts(["1", "Cat"], {"cat": "a cat", 1: "one", "spare": "x"}) == ["one", "a cat"]
    with pytest.raises(DataError, match="no text for '007'; it names '7'"):
        class_texts(["007"], {"7": "seven"})
    with pytest.raises(DataError, match="share the text"):
        class_texts(["SeaLake", "sea_lake"])
    with pytest.raises(DataError, match="more than one text"):
        class_texts(["cat"], {"cat": "a cat", "CAT": "a tractor"})
