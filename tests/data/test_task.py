import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from blackbox_adapt.data import checks, count_images, load_labelled, load_task, stream_images
from blackbox_adapt.errors import DataError

from .making import IMAGES, write

LABELS = ["cat", "dog"] * 3


def labelled(images):
    return sorted(zip(images.digests(), (images.classes[target] for target in images.targets), strict=True))


def test_class_folders(tmp_path):
    accented = unicodedata.normalize("NFD", "café au lait")
    write(
        tmp_path, "10/a.png", "2/deep/er/b.PNG", f"{accented}/c.png", "猫/d.png", "train/e.png", "loose.png"
    )
    write(tmp_path, "__MACOSX/2/a.png", "2/.ipynb_checkpoints/b.png", "2/._b.png")
    for name in [".DS_Store", "2/Thumbs.db", "2/notes.txt"]:
        (tmp_path / name).write_text("x")
    (tmp_path / "2/loop").symlink_to(tmp_path / "2")
    task = load_task(tmp_path, size=8)
    assert task.train.classes == ["2", "10", "café au lait", "train", "猫"]
    assert torch.equal(task.train.pixels, torch.from_numpy(IMAGES[[1, 0, 2, 4, 3]]))
    assert (task.test, task.decoding.depth, len(task.notes)) == (None, None, 3)
    assert "loose.png" in task.notes[0] and "loop" in task.notes[1] and "notes.txt" in task.notes[2]


def test_splits_match_classes_by_name(tmp_path):
    write(
        tmp_path, "Train/ant/1.png", "Train/bee/1.png", "Train/cow/1.png", "test/Cow/1.png", "val/ant/1.png"
    )
    task = load_task(tmp_path, size=8)
    assert task.test.targets.tolist() == [2]
    assert all(word in " ".join(task.notes) for word in ["val", "'Cow'", "ant, bee"])
    images, _ = load_labelled(tmp_path, classes=["cow", "ant"], size=8)
    assert images.targets.tolist() == [0]


def test_overlap_is_left_out_of_the_score(tmp_path):
    write(tmp_path, "train/a/1.png", "train/b/1.png", "test/a/1.png")
    shutil.copy(tmp_path / "train/a/1.png", tmp_path / "test/a/copy.png")
    task = load_task(tmp_path, size=8)
    options = {"classes": ["a", "b"], "size": 8, "exclude": task.train.digests()}
    for images, notes in [(task.test, task.notes), load_labelled(tmp_path, **options)]:
        assert [Path(name).name for name in images.names] == ["1.png"]
        assert "copy.png" in notes[-1]
    assert load_task(tmp_path / "train", tmp_path / "train", size=8).test is None
    with pytest.raises(DataError, match="none is left"):
        load_labelled(tmp_path / "train", **options)


def test_all_problems_are_listed_together(tmp_path):
    write(tmp_path, "train/a/1.png", "train/b/1.png", "test/zebra/z.png")
    shutil.copy(tmp_path / "train/a/1.png", tmp_path / "train/b/twin.png")
    (tmp_path / "train/hollow").mkdir()
    (tmp_path / "train/a/broken.jpg").write_text("x")
    (tmp_path / "test/zebra/dangling.png").symlink_to(tmp_path / "gone")
    with pytest.raises(DataError, match="5 problems") as caught:
        load_task(tmp_path, size=8)
    assert all(word in str(caught.value) for word in ["twin", "hollow", "broken", "dangling", "'zebra'"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("no/such/place", "no such file or folder"),
        ([], "has no images"),
        (5, "not a path"),
        ((IMAGES[:3], ["a", "b"]), "3 images but 2 labels"),
        ((IMAGES[:3], ["a", "b", None]), "image 2: a label must be"),
        ((IMAGES[:3], [0, 1, float("nan")]), "image 2: a label must be"),
        ((IMAGES[:2], ["a", "caf\udce9"]), "not valid Unicode"),
        ({"a": IMAGES[:3]}, "only one class"),
        ({"a": IMAGES[:3], "b": []}, "'b' has no images"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(DataError, match=message):
        load_task(data, size=8)


def test_limits(monkeypatch):
    with pytest.raises(DataError, match="GiB"):
        load_task((IMAGES[:6], LABELS), size=30_000)
    monkeypatch.setattr(checks, "MAX_CLASSES", 5)
    with pytest.raises(DataError, match="limit of 5"):
        load_task((IMAGES[:6], range(6)), size=8)


def test_only_drawn_files_are_opened_whatever_their_order(tmp_path):
    names = [f"{label}/{i}.png" for label in "ab" for i in range(10)]
    first = load_task(write(tmp_path, *names), size=8, shots=3, seed=1).train
    for name in names:
        if str(tmp_path / name) not in first.names:
            (tmp_path / name).write_text("never read")
    backwards = [(tmp_path / name, name[0]) for name in reversed(names)]
    assert load_task(backwards, size=8, shots=3, seed=1).train.names == first.names


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from("abc"), max_size=40), st.integers(1, 8), st.integers(0, 2**32))
def test_draws_are_balanced_nested_and_keep_their_labels(labels, shots, seed):
    labels = ["a", "b", *labels]
    few, more = (load_task((IMAGES[: len(labels)], labels), size=8, shots=n, seed=seed) for n in (shots, 9))
    train = few.train
    assert train.targets.bincount().tolist() == [min(shots, labels.count(name)) for name in train.classes]
    assert bool(few.notes) == any(labels.count(name) < shots for name in train.classes)
    assert set(train.names) <= set(more.train.names)
    rows = [int(name.removeprefix("image ")) for name in train.names]
    assert np.array_equal(train.pixels, IMAGES[rows])
    assert [train.classes[target] for target in train.targets] == [labels[row] for row in rows]


class Listed(torch.utils.data.Dataset):
    """Shaped like torchvision's data sets."""

    def __init__(self):
        self.classes, self.targets, self.fetched = ["dog", "cat"], [1, 0] * 3, 0

    def __len__(self):
        return 6

    def __getitem__(self, index):
        self.fetched += 1
        return torch.from_numpy(IMAGES[index]).permute(2, 0, 1) / 255, self.targets[index]


def test_python_forms_agree():
    expected = labelled(load_task((IMAGES[:6], LABELS), size=8).train)
    for data in [
        ([Image.fromarray(image) for image in IMAGES[:6]], np.array(LABELS)),
        zip(IMAGES[:6], LABELS, strict=True),
        {"dog": IMAGES[1:6:2], "cat": list(IMAGES[:6:2])},
        [{"image": image, "label": label} for image, label in zip(IMAGES, LABELS, strict=False)],
        Listed(),
        torch.utils.data.Subset(Listed(), range(6)),
    ]:
        assert labelled(load_task(data, size=8).train) == expected
    tensors = torch.utils.data.TensorDataset(torch.from_numpy(IMAGES[:2]), torch.tensor([10, 9]))
    assert load_task(tensors, size=8).train.classes == ["9", "10"]
    assert load_task(((IMAGES[0], "a"), (IMAGES[1], "b")), size=8).train.classes == ["a", "b"]


def test_counting_a_data_set_fetches_nothing():
    data = Listed()
    assert (count_images(data), data.fetched) == (6, 0)


def test_hugging_face_data_sets():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(photo=datasets.Image(), kind=datasets.ClassLabel(names=["dog", "cat"]))
    columns = {"photo": [Image.fromarray(image) for image in IMAGES[:6]], "kind": [1, 0] * 3}
    data = datasets.Dataset.from_dict(columns, features)
    expected = labelled(load_task((IMAGES[:6], LABELS), size=8).train)
    undecoded = data.cast_column("photo", datasets.Image(decode=False))
    for form in [data, undecoded, data.with_format("numpy"), data.to_iterable_dataset()]:
        assert labelled(load_task(form, size=8).train) == expected
        assert np.array_equal(next(stream_images(form, size=8)).pixels, IMAGES[:6])
    task = load_task(datasets.DatasetDict(train=data.select(range(4)), test=data.select([5])), size=8)
    assert (len(task.train), task.test.targets.tolist()) == (4, [1])


def test_demo():
    task = load_task("demo", size=8)
    assert task.train.classes == list("0123456789")
    assert (len(task.train), len(task.test), task.notes) == (160, 200, [])
    other = load_task("demo", size=8, seed=1)
    assert other.train.names != task.train.names
    test, _ = load_labelled("demo", classes=task.train.classes, size=8)
    assert test.names == other.test.names == task.test.names
