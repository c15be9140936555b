"""Images and labels that are already in Python. Data sets are recognised by their shape, not imported."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..errors import DataError
from .columns import image_column
from .folders import is_image_name
from .labels import NoLabels, class_name
from .listing import Deferred, Item, Listing
from .tables import as_table, is_frame

_IMAGE_COLUMNS = ("image", "img", "path", "file", "pixel_values")
_LABEL_COLUMNS = ("label", "labels", "class", "fine_label", "target")

Pair = tuple[Any, Any]
_WITHHELD = object()  # in place of a label


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_file_object(value: Any) -> bool:
    return callable(getattr(type(value), "read", None)) or hasattr(value, "readinto")


def read_file_object(file: Any) -> bytes | DataError:
    """The whole file, wherever its position is: after `image.save(file)`, that is at the end."""
    if isinstance(file, io.TextIOBase):
        return DataError('the file is open as text; open an image with "rb", or give its path')
    try:
        if getattr(file, "seekable", bool)():
            file.seek(0)
        content = file.read()
    except (OSError, ValueError) as error:
        return DataError(f"cannot be read ({error})")
    return content if isinstance(content, bytes) else DataError("its read() does not return bytes")


def is_one_image(value: Any) -> bool:
    if isinstance(value, np.ndarray | torch.Tensor):
        if isinstance(value, np.ndarray) and value.dtype.kind in "OUS":
            return False
        return value.ndim <= 2 or (value.ndim == 3 and min(value.shape[0], value.shape[2]) <= 4)
    return (
        is_path(value)
        or isinstance(value, Image.Image | bytes | bytearray | memoryview)
        or is_file_object(value)
    )


def is_pair(value: Any) -> bool:
    """Tells (image, label) from two images."""
    if not isinstance(value, tuple | list) or len(value) != 2 or not is_one_image(value[0]):
        return False
    label = value[1]
    if isinstance(label, str):
        return not is_image_name(label)
    return label is None or isinstance(label, int | float) or getattr(label, "shape", None) in [(), (1,)]


def is_data_set(value: Any) -> bool:
    if isinstance(value, torch.utils.data.Dataset) or hasattr(value, "column_names"):
        return True
    return hasattr(value, "__getitem__") and isinstance(value, Sized) and not isinstance(value, Iterable)


def named(image: Any, position: int, label: str = "") -> Item:
    if is_path(image):
        return Item(os.fspath(image), os.fspath(image), label)
    name = getattr(image, "filename", "") or (getattr(image, "name", "") if is_file_object(image) else "")
    return Item(os.fspath(name) if name and is_path(name) else f"image {position}", image, label)


def list_objects(data: Any) -> Listing:
    listing = Listing()
    for position, (image, label) in enumerate(_pairs(data, listing)):
        item = named(image, position)
        if is_file_object(image):  # it may be needed twice, and a stream can be read only once
            item = item._replace(source=read_file_object(image))
        if label is _WITHHELD:
            listing.unlabelled.append(item)
            continue
        try:
            listing.items.append(item._replace(label=class_name(label)))
        except DataError as error:
            listing.problems.append(f"{item.name}: {error}")
    return listing


def data_set_images(data: Any) -> Iterator[Any]:
    """The images of a data set, which needs no labels for this."""
    if hasattr(data, "column_names"):
        column = _column(data, "Image", _IMAGE_COLUMNS)
        if isinstance(data, Sized):
            return _deferred(partial(_cell, data, column), len(data))
        return (row[column] for row in data)
    if isinstance(data, torch.utils.data.IterableDataset):
        return map(image_of, data)
    if _holds_plain_files(data):
        return (path for path, _ in data.samples)
    return _deferred(partial(_image_at, data), len(data))


def _deferred(fetch: Callable[[int], Any], count: int) -> Iterator[Deferred]:
    return (Deferred(fetch, index) for index in range(count))


def _cell(data: Any, column: str, index: int) -> Any:
    return data[index][column]


def _image_at(data: Any, index: int) -> Any:
    return image_of(data[index])


def image_of(row: Any) -> Any:
    if isinstance(row, Mapping):
        return _field(row, _IMAGE_COLUMNS)
    return row[0] if isinstance(row, tuple | list) else row


def _pairs(data: Any, listing: Listing) -> Iterable[Pair]:
    if isinstance(data, Mapping):
        pairs = []
        for label, images in data.items():
            members = [images] if is_one_image(images) else _members(images)
            pairs += [(image, label) for image in members]
            if not members:
                listing.empty_classes[class_name(label)] = "the mapping"
        return pairs
    if is_data_set(data):
        return _data_set_pairs(data)
    if _is_columns(data):
        images, labels = _members(data[0]), _members(data[1])
        if len(images) != len(labels):
            raise DataError(f"there are {len(images):,} images but {len(labels):,} labels")
        return zip(images, labels, strict=True)
    if not isinstance(data, Iterable):
        raise DataError(f"data of type {type(data).__name__} is not a path, (images, labels) or a data set")
    return map(_pair, data)


def _members(collection: Any) -> list[Any]:
    """Iterating over a data frame would give its column names."""
    if is_frame(collection) and (table := as_table(collection)):
        return list(table.column(image_column(table)))
    return list(collection)


def _is_columns(data: Any) -> bool:
    if not isinstance(data, tuple | list) or len(data) != 2 or is_pair(data[0]):
        return False
    return all(isinstance(part, Iterable) and not isinstance(part, str | Mapping) for part in data)


def _pair(row: Any) -> Pair:
    if isinstance(row, Mapping):
        return _field(row, _IMAGE_COLUMNS), _field(row, _LABEL_COLUMNS)
    if not isinstance(row, tuple | list) or len(row) < 2:
        raise DataError(f"expected (images, labels) or (image, label) pairs, not {type(row).__name__} items")
    return row[0], row[1]


def _data_set_pairs(data: Any) -> Iterable[Pair]:
    if isinstance(data, torch.utils.data.Subset):
        pairs = list(_data_set_pairs(data.dataset))
        return [pairs[index] for index in data.indices]
    if hasattr(data, "column_names"):
        column = _column(data, "ClassLabel", _LABEL_COLUMNS)
        names = getattr((data.features or {}).get(column), "names", None)
        if isinstance(data, Sized):
            rows = zip(data_set_images(data), data[column], strict=True)  # type: ignore[index]
            return [(image, _look_up(label, names)) for image, label in rows]
        image_column = _column(data, "Image", _IMAGE_COLUMNS)
        return [(row[image_column], _look_up(row[column], names)) for row in data]
    if isinstance(data, torch.utils.data.IterableDataset):
        return map(_pair, data)
    # torchvision lists labels apart from the images, which saves decoding those that are not drawn.
    relabelled = getattr(data, "target_transform", None) is not None
    names = None if relabelled else getattr(data, "classes", None)
    labels = getattr(data, "targets", None)
    if relabelled or labels is None or len(labels) != len(data):
        labels = [_pair(data[index])[1] for index in range(len(data))]
    return zip(data_set_images(data), (_look_up(label, names) for label in labels), strict=True)


def _holds_plain_files(data: Any) -> bool:
    """Whether this is torchvision's ImageFolder with no transform, whose files are better read here."""
    return type(data).__name__ == "ImageFolder" and getattr(data, "transform", True) is None


def _look_up(label: Any, names: Any) -> Any:
    if label is None:
        return _WITHHELD
    if names is None or isinstance(label, str) or np.ndim(label):
        return label
    return _WITHHELD if label == -1 else names[int(label)] if 0 <= label < len(names) else None


def _column(data: Any, kind: str, usual: tuple[str, ...]) -> str:
    features = data.features or dict.fromkeys(next(iter(data), {}))
    typed = [name for name, feature in features.items() if type(feature).__name__ == kind]
    if len(typed) == 1:
        return typed[0]
    return _field({name: name for name in features}, usual)


def _field(row: Mapping[str, Any], usual: tuple[str, ...]) -> Any:
    for name in usual:
        if name in row:
            return row[name]
    error = NoLabels if usual is _LABEL_COLUMNS else DataError
    raise error(f"the data needs a column named {usual[0]!r}; it has {', '.join(map(str, row))}")
