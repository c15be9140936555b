"""What people pass from Python is read rightly, or refused by name."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image

from blackbox_adapt.data import Decoding, count_images, load_task
from blackbox_adapt.errors import DataError

from .making import GREY, IMAGES, PICTURE, batch_of, encoded, load, read, write

MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
TENSOR = torch.from_numpy(PICTURE).permute(2, 0, 1) / 255


class Download(io.RawIOBase):
    """Can be read only once."""

    def __init__(self, content):
        self.readinto = io.BytesIO(content).readinto

    def readable(self):
        return True


def test_a_file_object_is_one_image(tmp_path):
    (path := tmp_path / "a.png").write_bytes(encoded(PICTURE))
    Image.fromarray(PICTURE).save(just_written := io.BytesIO(), "PNG")
    with path.open("rb") as file, path.open() as text:
        for source in [file, just_written, Download(encoded(PICTURE)), bytearray(encoded(PICTURE))]:
            assert count_images(source) == 1
            assert np.array_equal(batch_of(source).pixels, [PICTURE])
        assert batch_of([file, file]).names == [str(path)] * 2
        assert "open as text" in batch_of(text).errors[0]
    deep = [Download(encoded(GREY.astype(np.uint16) * factor)) for factor in (4, 16)]  # decoded twice
    assert load_task((deep, ["a", "b"]), size=32).train.pixels.amax((1, 2, 3)).tolist() == [60, 239]


def test_data_frames(tmp_path):
    write(tmp_path, *(f"{row}.png" for row in range(5)))
    columns = {"File Name": [str(tmp_path / f"{row}.png") for row in range(5)], "label": [0, 1, None, 1, 0]}
    columns["split"] = ["train"] * 4 + ["test"]
    frame = pd.DataFrame(columns, index=[9, 7, 5, 3, 1])
    for table in [frame, frame.convert_dtypes(), pa.table(columns), columns, frame.to_dict("records")]:
        assert read(table) == ({"0": "0", "1": "1", "3": "1"}, {"4": "0"})
        assert batch_of(load_task(table, size=8).unlabelled).names == [str(tmp_path / "2.png")]
    for table in [frame, pa.table(columns), frame[["File Name"]], frame["File Name"]]:
        assert batch_of(table).names == columns["File Name"]
    assert read((frame[["File Name"]][:2], frame[["label"]][:2])) == ({"0": "0", "1": "1"}, None)
    images = pd.DataFrame({"image": list(IMAGES[:2]), "class": pd.Categorical(["007", "7"])})
    train = load_task(images, size=8).train
    assert train.classes == ["007", "7"] and np.array_equal(train.pixels, IMAGES[:2])
    with pytest.raises(DataError, match="needs a column named 'path'; it has 'pixel0'"):
        batch_of(pd.DataFrame(IMAGES[0, ..., 0]).add_prefix("pixel"))


def test_classes_may_be_named_like_columns():
    assert load_task({"image": IMAGES[:2], "label": IMAGES[2:4]}, size=8).train.classes == ["image", "label"]


def test_normalised_tensors_are_refused():
    normalised, bright = (TENSOR - MEAN) / DEVIATION, (TENSOR / 4 + 0.7 - MEAN) / DEVIATION
    for image in [normalised, bright, TENSOR * 2 - 1, (TENSOR[0] - 0.13) / 0.31]:
        assert "normalised" in batch_of([image]).errors[0]
    for white in (1, 255):
        assert batch_of(normalised, decoding=Decoding({"float": [0, white]})).errors
    assert "0 to 255" in batch_of(TENSOR, decoding=Decoding({"float": [0, 255]})).errors[0]
    with pytest.raises(DataError, match="normalised"):
        load_task(([normalised, bright], ["a", "b"]), size=8)


def test_other_signed_arrays_are_read():
    task = load_task(([TENSOR * 2 - 1, TENSOR], ["a", "b"]), size=32)
    assert np.array_equal(task.train.pixels[0], PICTURE)
    assert np.array_equal(load(TENSOR * 2 - 1, decoding=task.decoding), PICTURE)
    assert len(np.unique(load(GREY * 8.0 - 1000))) == 4


@pytest.mark.parametrize(
    "shape", [(5, 3072), (5, 64), (1, 784), (200, 64), (500, 784), (40, 720), (4, 28, 28)]
)
def test_several_images_in_one_array_never_give_one_result(shape):
    array = np.random.default_rng(0).random(shape)
    for form in (array, torch.from_numpy(array)):
        with pytest.raises(DataError, match="one image or several"):
            batch_of(form)
    assert len(batch_of([array]).pixels) == 1


def test_flattened_images_are_named_and_grey_ones_read():
    flat = IMAGES[:5].reshape(5, -1)
    with pytest.raises(DataError, match="flattened"):
        load_task((flat, [0, 1, 0, 1, 0]), size=8)
    assert ["flattened" in cause for cause in batch_of(flat.tolist()).errors.values()] == [True] * 5
    for shape in [(1024, 768), (640, 480), (28, 28), (2000, 100)]:
        assert len(batch_of(np.asarray(Image.fromarray(GREY).resize(shape))).pixels) == 1


def test_a_hugging_face_split_labelled_minus_one_is_not_the_test():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["apple", "plum"]))

    def split(start, labels):
        images = [Image.fromarray(image) for image in IMAGES[start : start + len(labels)]]
        return datasets.Dataset.from_dict({"image": images, "label": labels}, features)

    parts = {"train": split(0, [0, 1, -1]), "validation": split(5, [1])}
    for test in [split(3, [-1, -1]), split(3, [0]).remove_columns("label")]:
        task = load_task(datasets.DatasetDict(**parts, test=test), size=8)
        assert (task.train.classes, task.test.targets.tolist()) == (["apple", "plum"], [1])
        assert len(task.unlabelled) == 1
