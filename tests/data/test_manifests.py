import codecs
import csv
import io
import json
import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blackbox_adapt.core.wording import printable
from blackbox_adapt.data import find_images, load_labelled, load_task, spreadsheet_safe, stream_images
from blackbox_adapt.data.tables.formulas import from_spreadsheet, pictured
from blackbox_adapt.errors import DataError

from .making import IMAGES, batch_of, encoded, read, write


@pytest.fixture
def table(tmp_path):
    """Writes a table whose rows are the images 0.png, 1.png and so on, each with the cells given."""
    write(tmp_path, *(f"{row}.png" for row in range(6)))

    def written(header, *rows):
        text = "".join(f"{row}.png,{cells}\n" for row, cells in enumerate(rows))
        (tmp_path / "list.csv").write_text(f"path,{header}\n{text}")
        return tmp_path / "list.csv"

    return written


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_decides_the_encoding(tmp_path, encoding):
    write(tmp_path, "0.png", "1.png")
    texts = {"list.txt": "path\tlabel\r\n0.png\tpêche\r\n1.png\t猫\r\n"}
    texts["list.jsonl"] = '{"file_name": "0.png", "label": "pêche"}\r\n{"file_name": "1.png", "label": "猫"}'
    for name, text in texts.items():
        (tmp_path / name).write_bytes(codecs.encode("\ufeff" + text, encoding))
        assert read(tmp_path / name) == ({"0": "pêche", "1": "猫"}, None)


@pytest.mark.parametrize(
    ("heading", "train", "test"),
    [
        ("split", "train", "test"),
        ("Split", "", "TEST"),
        ("data set", "Training", "valid"),
        ("Usage", "Training", "PublicTest"),
        ("is_valid", "False", "True"),
        ("set", "", "test"),
        ("test", "0", "1"),
        ("is_train", "1", "0"),
    ],
)
def test_rows_marked_test_do_not_train(table, heading, train, test):
    path = table(f"label,{heading}", f"a,{train}", f"b,{train}", f"b,{test}")
    assert read(path) == ({"0": "a", "1": "b"}, {"2": "b"})
    assert len(load_labelled(path, classes=["a", "b"], size=8)[0]) == 1
    assert len(batch_of(path).pixels) == 3


def test_other_splits(table):
    rows = ["a,train", "b,train", "-1,test", "a,val", "b,extra"]
    assert read(table("label,split", *rows)) == ({"0": "a", "1": "b"}, {"3": "a"})
    assert read(table("label,status", "a,valid", "b,valid")) == ({"0": "a", "1": "b"}, None)
    with pytest.raises(DataError, match="split column holds '0', '1'"):
        read(table("label,split", "a,0", "b,1"))
    with pytest.raises(DataError, match="no train split"):
        read(table("label,split", "a,test", "b,test"))


def test_numbers(table):
    assert read(table("label", "0", "1", "0.0", "1.00e+00"))[0] == {"0": "0", "1": "1", "2": "0", "3": "1"}
    assert read(table("label,split", "0,train", "+1,train", "1.0,test"))[1] == {"2": "+1"}
    distinct = ["007", "7", "07", "1.5", "2.0", "-7"]
    assert sorted(read(table("label", *distinct))[0].values()) == sorted(distinct)
    with pytest.raises(DataError, match=r"'1\.1' .*'1\.10'"):
        read(table("label", "1.1", "1.10"))


@pytest.mark.parametrize("cell", ["apple.", "\uff41pple", "app\u200ble", "\x1b[32mapple\x1b[0m"])
def test_labels_that_look_alike_are_not_two_classes(table, cell):
    with pytest.raises(DataError, match="differ only in how they are written"):
        read(table("label", "apple", "plum", cell))


@pytest.mark.parametrize("cell", ["NaN", "#N/A", "NULL"])
def test_a_missing_number_is_not_a_class(table, cell):
    with pytest.raises(DataError, match=f"2.png has '{cell}' for a label"):
        read(table("label", "0", "1", cell))


@pytest.mark.parametrize("cell", ["a|b", "a; c", "a b", '"a,b"', "\"['a', 'b']\"", '"[0, 1]"'])
def test_a_row_with_several_labels_is_refused(table, cell):
    with pytest.raises(DataError, match=r"2\.png has several labels"):
        read(table("label", "a", "b", cell))


def test_other_ways_to_give_several_labels(table):
    for lines in [("label", "a|b", "b|c"), ("label,label_2", "a,", "b,a"), ("tags", "a b", "a b", "c", "c")]:
        with pytest.raises(DataError, match="several labels"):
            read(table(*lines))
    assert read(table("label,confidence,label_2", "a,0.9,b", "b,0.8,a")) == ({"0": "a", "1": "b"}, None)


def test_columns_of_ones_and_zeros(table):
    assert read(table("a,b", "1,0", "0.0,1.0", "0,0")) == ({"0": "a", "1": "b"}, None)
    with pytest.raises(DataError, match=r"line 4: .*2\.png has several labels.*'a', 'b'"):
        read(table("a,b", "1,0", "0,1", "1,1"))
    with pytest.raises(DataError, match=r"'x' .*line 3\) must be 1 or 0"):
        read(table("a,b", "1,0", "0,x"))


def test_names_with_separators_are_one_label(table):
    names = ["dog", "hot dog", "maillot", "maillot, tank suit", "N/A"]
    assert list(read(table("label", *(f'"{name}"' for name in names)))[0].values()) == names


def test_a_partly_filled_manifest(table, tmp_path):
    task = load_task(table("label", "a", "", "b", "  "), size=8)
    assert task.train.classes == ["a", "b"]
    assert batch_of(task.unlabelled).names == [str(tmp_path / "1.png"), str(tmp_path / "3.png")]
    with pytest.raises(DataError, match="no labels; fill in"):
        load_task(table("label", "", ""), size=8)
    images, notes = load_labelled(table("label", "a", ""), classes=["a", "b"], size=8)
    assert len(images) == 1 and "1.png" in notes[0]


def test_json(tmp_path):
    write(tmp_path, "0.png", "1.png", "2.png", "3.png")
    records = [{"id": row, "label": label} for row, label in enumerate([1, 1.0, ["007"], None])]
    path = tmp_path / "list.jsonl"
    for text in ["\n\n".join(map(json.dumps, records)), json.dumps(records, indent=1)]:
        path.write_text(text)
        assert read(path) == ({"0": "1", "1": "1", "2": "007"}, None)
    faults = {
        '{"id": 1, "label": ["a", "b"]}': "line 2: .*several labels",
        '{"id": 1,': "not valid JSON.*line 2",
    }
    for text, message in faults.items():
        path.write_text(f"{json.dumps(records[0])}\n{text}")
        with pytest.raises(DataError, match=message):
            read(path)


def write_parquet(path, start, labels, **options):
    images = [{"bytes": encoded(image), "path": None} for image in IMAGES[start : start + len(labels)]]
    features = {"photo": {"_type": "Image"}, "kind": {"_type": "ClassLabel", "names": ["plum", "apple"]}}
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"photo": images, "kind": labels}, metadata=about), path, **options)
    return path


@pytest.mark.parametrize("rows_in_a_group", [7, 100])
def test_parquet_with_the_images_inside(tmp_path, rows_in_a_group):
    path = write_parquet(tmp_path / "all.parquet", 0, [1, 0] * 30, row_group_size=rows_in_a_group)
    train = load_task(path, size=8).train
    assert train.classes == ["apple", "plum"]
    assert np.array_equal(train.pixels, np.concatenate([IMAGES[::2], IMAGES[1::2]]))
    rows, items = [59, 3, 40, 40, 0, 33], pickle.loads(pickle.dumps(find_images(path)))
    assert np.array_equal(next(stream_images([items[row] for row in rows], size=8)).pixels, IMAGES[rows])
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(DataError, match="not a whole Parquet file"):
        load_task(path, size=8)


def test_a_folder_of_parquet_shards(tmp_path):
    shards = {
        "train-00000-of-00002": [0, 0],
        "train-00001-of-00002": [1, -1],
        "test-00000-of-00001": [-1, -1],
    }
    for index, (name, labels) in enumerate((shards | {"validation-00000-of-00001": [0]}).items()):
        write_parquet(tmp_path / "data" / f"{name}.parquet", 2 * index, labels)
    task = load_task(tmp_path, size=8)
    assert (task.train.targets.tolist(), task.test.targets.tolist()) == ([0, 1, 1], [1])
    assert (len(task.unlabelled), len(batch_of(tmp_path).pixels)) == (1, 7)


def test_parquet_of_paths(tmp_path):
    write(tmp_path, "0.png", "1.png")
    pq.write_table(
        pa.table({"file_name": ["0.png", "1.png"], "label": [-1, 1]}), tmp_path / "metadata.parquet"
    )
    assert read(tmp_path) == ({"0": "-1", "1": "1"}, None)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text("=+-@\uff1d';,\" \t\r\n\x1b\x85a1.", max_size=8))
def test_no_text_becomes_a_formula_or_a_second_row(text):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerow([spreadsheet_safe(text), "x"])
    (line,) = file.getvalue().splitlines()
    for delimiter in ",;":
        for cell in next(csv.reader([line.removesuffix(",x")], delimiter=delimiter), []):
            if cell.strip().startswith(tuple("=+-@\uff1d")):
                float(cell)
    assert from_spreadsheet(spreadsheet_safe(text)) == pictured(text)


def test_written_predictions_read_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["a\r=1+1.png", "=b.png", "-c\n\x1b[2J.png", os.fsdecode(b"d\xe9.png"), "e;@f.png"]
    classes = ["-1", "+1", "=x", "@y", "'-z"]
    write(tmp_path, *names)
    with (tmp_path / "out.csv").open("w", newline="") as file:
        rows = [("path", "label"), *zip(names, classes, strict=True)]
        csv.writer(file, lineterminator="\n").writerows(map(spreadsheet_safe, row) for row in rows)
    images, _ = load_labelled("out.csv", classes=classes, size=8)
    assert (images.names, images.targets.tolist()) == (names, [0, 1, 2, 3, 4])


def test_messages_hold_no_terminal_escapes(tmp_path):
    assert printable("é 猫\x1b[2J\r\n\x9b\u202e\udce9") == r"é 猫\x1b[2J\r\n\x9b\u202e\udce9"
    write(tmp_path, "a/1.png", "b/2.png", "\x1b[2J.png")
    assert r"\x1b[2J.png" in load_task(tmp_path, size=8).notes[0]
    (tmp_path / "a/\x1b[2J.png").write_text("x")
    with pytest.raises(DataError, match=r"a/\\x1b\[2J\.png"):
        load_task(tmp_path, size=8)
