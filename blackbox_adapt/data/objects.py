"""Images and labels that are already in Python. Data sets are recognised by their shape, not imported."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..errors import DataError
from .folders import is_image_name
from .listing import Deferred, Item, Listing, clean

_IMAGE_COLUMNS = ("image", "img", "path", "file", "pixel_values")
_LABEL_COLUMNS = ("label", "labels", "class", "fine_label", "target")

Pair = tuple[Any, Any]


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_one_image(value: Any) -> bool:
    if isinstance(value, np.ndarray | torch.Tensor):
        if isinstance(value, np.ndarray) and value.dtype.kind in "OUS":
            return False
        return value.ndim <= 2 or (value.ndim == 3 and min(value.shape[0], value.shape[2]) <= 4)
    return is_path(value) or isinstance(value, Image.Image | bytes)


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
    return Item(getattr(image, "filename", "") or f"image {position}", image, label)


def list_objects(data: Any) -> Listing:
    listing = Listing()
    for position, (image, label) in enumerate(_pairs(data, listing)):
        item = named(image, position)
        try:
            listing.items.append(item._replace(label=class_name(label)))
        except DataError as error:
            listing.problems.append(f"{item.name}: {error}")
    return listing


def class_name(label: Any) -> str:
    if hasattr(label, "tolist"):
        label = label.tolist()
    if isinstance(label, list) and len(label) == 1:
        label = label[0]
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if not isinstance(label, str | int) or not clean(str(label)):
        raise DataError(f"a label must be one name or whole number, not {label!r:.40}")
    return clean(str(label))


def data_set_images(data: Any) -> Iterator[Any]:
    """The images of a data set, which needs no labels for this."""
    if hasattr(data, "column_names"):
        column = _column(data, "Image", _IMAGE_COLUMNS)
        if isinstance(data, Sized):
            return (Deferred(lambda i: data[i][column], i) for i in range(len(data)))  # type: ignore[index]
        return (row[column] for row in data)
    if isinstance(data, torch.utils.data.IterableDataset):
        return map(image_of, data)
    if _holds_plain_files(data):
        return (path for path, _ in data.samples)
    return (Deferred(lambda i: image_of(data[i]), i) for i in range(len(data)))


def image_of(row: Any) -> Any:
    if isinstance(row, Mapping):
        return _field(row, _IMAGE_COLUMNS)
    return row[0] if isinstance(row, tuple | list) else row


def _pairs(data: Any, listing: Listing) -> Iterable[Pair]:
    if isinstance(data, Mapping):
        pairs = []
        for label, images in data.items():
            members = [images] if is_one_image(images) else list(images)
            pairs += [(image, label) for image in members]
            if not members:
                listing.empty_classes[class_name(label)] = "the mapping"
        return pairs
    if is_data_set(data):
        return _data_set_pairs(data)
    if _is_columns(data):
        images, labels = list(data[0]), list(data[1])
        if len(images) != len(labels):
            raise DataError(f"there are {len(images):,} images but {len(labels):,} labels")
        return zip(images, labels, strict=True)
    if not isinstance(data, Iterable):
        raise DataError(f"data of type {type(data).__name__} is not a path, (images, labels) or a data set")
    return map(_pair, data)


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
    if names is None or label is None or isinstance(label, str) or np.ndim(label):
        return label
    return names[int(label)] if 0 <= label < len(names) else None  # -1 marks a withheld label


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
    raise DataError(f"the data needs a column named {usual[0]!r}; it has {', '.join(map(str, row))}")
