import pytest

from blackbox_adapt.data import load_labelled, load_task
from blackbox_adapt.errors import DataError

from .making import read, write

TRAIN, TEST = {"a": "apple", "p": "plum"}, {"ta": "apple", "tp": "plum"}


def classes_in(folder, prefix=""):
    return [f"{folder}/apple/{prefix}a.png", f"{folder}/plum/{prefix}p.png"]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("Train Images", "Val Images"),
        ("trainset", "holdout"),
        ("train2017", "val2017"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("FruitTrain", "FruitEval"),
        ("fruit-v2/train", "fruit-v2/dev"),
        ("train/images", "test/images"),
        (".", "test"),
    ],
)
def test_splits_under_any_usual_name(tmp_path, train, test):
    write(tmp_path, *classes_in(train), *classes_in(test, "t"))
    assert read(tmp_path) == (TRAIN, TEST)
    images, _ = load_labelled(tmp_path, classes=["plum", "apple"], size=8)
    assert images.targets.tolist() == [1, 0]


def test_splits_inside_the_classes(tmp_path):
    write(tmp_path, "apple/train/a.png", "apple/test/ta.png", "plum/train/p.png", "plum/test/tp.png")
    assert read(tmp_path) == (TRAIN, TEST)


@pytest.mark.parametrize("loose", ["test", "test/test", "test/unknown", "test/images", "test1"])
def test_an_unlabelled_test_split_gives_way(tmp_path, loose):
    write(tmp_path, *classes_in("train"), f"{loose}/u.png", "samples/s.png")
    assert read(tmp_path) == (TRAIN, None)
    with pytest.raises(DataError, match="no test split with labels"):
        load_labelled(tmp_path, classes=["apple", "plum"], size=8)
    write(tmp_path, *classes_in("valid", "t"), start=9)
    assert read(tmp_path) == (TRAIN, TEST)
    task = load_task(tmp_path, size=8)
    assert not task.unlabelled and "has no labels" in task.notes[0] and "samples" in task.notes[1]


@pytest.mark.parametrize(
    "names",
    [
        ["car", "train"],
        ["invalid", "valid"],
        ["control", "test"],
        ["test1", "test2"],
        ["labelled", "unlabelled"],
        ["bullet_train", "test tube", "train station"],
        ["cat/2023", "cat/2024", "dog/2023", "dog/2024"],
        ["cat/manx", "cat/rex", "dog/pug", "dog/husky"],
    ],
)
def test_classes_that_only_resemble_splits(tmp_path, names):
    write(tmp_path, *(f"{name}/{index}.png" for index, name in enumerate(names)))
    assert read(tmp_path) == ({str(index): name.split("/")[0] for index, name in enumerate(names)}, None)


@pytest.mark.parametrize(
    "names",
    [
        [*classes_in("lernen"), *classes_in("pruefen", "t")],
        [*classes_in("day0"), *classes_in("day1", "t")],
        [*classes_in("train"), "to predict/u.png"],
        [*classes_in("."), "test/u.png"],
        [*classes_in("."), "unlabeled/u.png"],
        [*classes_in("learn"), "test/u.png"],
        ["images/a.png", "masks/b.png"],
    ],
)
def test_two_readings_are_both_named(tmp_path, names):
    write(tmp_path, *names)
    with pytest.raises(DataError, match=r"are the classes, give '.*\*'"):
        load_task(tmp_path, size=8)
    assert load_task(tmp_path / "*", size=8).train.classes == sorted(path.name for path in tmp_path.iterdir())


def test_a_pattern_says_which_folders_are_the_classes(tmp_path):
    write(tmp_path, *classes_in("day0"), *classes_in("day1", "t"))
    assert read(tmp_path / "*" / "*") == (TRAIN | TEST, None)
    assert read(tmp_path / "*" / "plum") == ({"p": "day0", "tp": "day1"}, None)


def test_a_link_upwards_gives_no_class_the_images_of_another(tmp_path):
    write(tmp_path, *classes_in("."))
    for name, target in {"apple/up": "..", "here": ".", "self": "self"}.items():
        (tmp_path / name).symlink_to(target)
    assert read(tmp_path) == (TRAIN, None)


DAYS = ["day0/a.png", "day0/p.png", "day1/ta.png", "day1/tp.png"]
ROWS = "day0/a.png,apple\nday0/p.png,plum\nday1/ta.png,apple\nday1/tp.png,plum\n"


def test_metadata_labels_the_folder(tmp_path):
    (write(tmp_path, *DAYS, "day1/new.png") / "metadata.csv").write_text(f"file_name,label\n{ROWS}")
    assert read(tmp_path) == (TRAIN | TEST, None)
    assert "new.png" in load_task(tmp_path, size=8).notes[-1]


def test_metadata_in_each_folder_or_above_the_splits(tmp_path):
    write(tmp_path, *DAYS)
    (tmp_path / "day0/metadata.csv").write_text("file_name,label\na.png,apple\np.png,plum\n")
    (tmp_path / "day1/metadata.csv").write_text("file_name,label\nta.png,apple\ntp.png,plum\n")
    assert read(tmp_path) == (TRAIN | TEST, None)
    for old, new in {"day0": "train", "day1": "test"}.items():
        (tmp_path / old).rename(tmp_path / new)
    assert read(tmp_path) == (TRAIN, TEST)
    for table in tmp_path.glob("*/metadata.csv"):
        table.unlink()
    rows = ROWS.replace("day0", "train").replace("day1", "test")
    (tmp_path / "metadata.csv").write_text(f"file_name,label\n{rows}")
    assert read(tmp_path) == read(tmp_path / "metadata.csv") == (TRAIN, TEST)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", f"path,label\n{ROWS}"),
        ("list.csv", "id,fruit,note\n" + ROWS.replace("\n", ",x\n")),
        ("labels.xlsx", ""),
        ("metadata.json", '[{"id": "a", "label": "apple"}, {"id": "p", "label": "plum"}]'),
        ("day0/labels.csv", "id,label\na,apple\np,plum\n"),
        ("metadata.csv", f"file_name,fruit\n{ROWS}"),
        ("metadata.csv", "file_name,fruit,note\n" + ROWS.replace("\n", ",x\n")),
    ],
)
def test_a_table_and_folders_that_disagree_are_both_named(tmp_path, name, text):
    (write(tmp_path, *DAYS) / name).write_text(text)
    with pytest.raises(DataError, match=rf"{name}.*if the folders are the classes"):
        load_task(tmp_path, size=8)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "class,text\napple,an apple\nplum,a plum\n"),
        ("list.csv", "path,label\napple/a.png,0\nplum/p.png,1\n"),
        ("part.csv", "path,label\napple/a.png,apple\nplum/p.png,\n"),
        ("out.csv", "path,label,confidence\napple/a.png,plum,0.6\n"),
        ("metadata.csv", "file_name,text\napple/a.png,On a table\nplum/p.png,In a tree\n"),
        ("metadata.csv", "file_name,label\napple/a.png,\n"),
        ("metadata.json", '{"licence": "none"}'),
        ("prices.csv", "fruit,€\n"),
        ("README.txt", "Café\n"),
    ],
)
def test_other_tables_leave_the_folders_as_the_classes(tmp_path, name, text):
    (write(tmp_path, *classes_in(".")) / name).write_text(text, encoding="cp1252")
    assert read(tmp_path) == (TRAIN, None)


def test_roboflow(tmp_path):
    write(tmp_path, "train/a.png", "train/p.png", "train/u.png", "valid/ta.png", "valid/tp.png")
    table = "filename, Unlabeled, apple, plum\n{0}a.png, 0, 1, 0\n{0}p.png, 0, 0, 1\n".format
    (tmp_path / "train/_classes.csv").write_text(table("") + "u.png, 1, 0, 0\n")
    (tmp_path / "valid/_classes.csv").write_text(table("t"))
    assert read(tmp_path) == (TRAIN, TEST)
    (tmp_path / "train/_classes.csv").write_text("filename, label, split\na.png, 1, 0\np.png, 0, 1\n")
    assert read(tmp_path / "train") == ({"a": "label", "p": "split"}, None)


def test_kaggle(tmp_path):
    write(tmp_path, *(f"{split}_images/{id}.jpg" for split in ("train", "test") for id in ("007", 7, 8, 9)))
    (tmp_path / "train.csv").write_text("id_code,diagnosis\n007,1\n7,0\n8,1\n9,0\n")
    (tmp_path / "test.csv").write_text("id_code\n007\n7\n")
    (tmp_path / "sample_submission.csv").write_text("id_code,label\n007,0\n7,0\n")
    for data in (tmp_path, tmp_path / "train.csv"):
        assert read(data) == ({"007": "1", "7": "0", "8": "1", "9": "0"}, None)
        assert all("train_images" in name for name in load_task(data, size=8).train.names)
    labels = (tmp_path / "train.csv").rename(tmp_path / "labels.csv")
    with pytest.raises(DataError, match=r"could be any of .*test_images/7\.jpg, .*train_images/7\.jpg"):
        load_task(labels, size=8)
    (tmp_path / "test_images/9.jpg").unlink()
    assert all("train_images" in name for name in load_task(labels, size=8).train.names)


@pytest.mark.parametrize("folder", ["", "images/"])
def test_a_table_in_a_folder_of_annotations(tmp_path, folder):
    (write(tmp_path, "images/a.png", "images/p.png") / "annotations").mkdir()
    (table := tmp_path / "annotations/list.csv").write_text(f"id,label\n{folder}a,apple\n{folder}p,plum\n")
    assert read(table) == (TRAIN, None)


def test_rival_tables_are_named(tmp_path):
    write(tmp_path, "a.png", "p.png")
    (tmp_path / "mine.csv").write_text("path,label\na.png,apple\np.png,plum\n")
    (tmp_path / "yours.csv").write_text("id,label\na,apple\np,plum\n")
    assert read(tmp_path) == (TRAIN, None)
    (tmp_path / "yours.csv").write_text("id,label\na,plum\np,apple\n")
    with pytest.raises(DataError, match=r"mine\.csv, .*yours\.csv could each"):
        load_task(tmp_path, size=8)
