"""Whatever a user gives as labelled data -> a listing of one split."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import DataError
from .demo import list_demo
from .folders import Split, find_splits, is_image_name, list_classes, only_splits, split_folders
from .listing import Listing, counted, some
from .manifests import list_manifest
from .objects import is_path, list_objects
from .signs import list_signs

_BUILT_IN = {"demo": list_demo, "demo-signs": list_signs}


def has_test_split(data: Any) -> bool:
    return _is_built_in(data) or "test" in _splits(data)[0]


def list_labelled(data: Any, split: Split) -> Listing:
    """The images of `split` if the data has splits, or else all of them."""
    if _is_built_in(data):
        return _BUILT_IN[data](split)
    splits, unused = _splits(data)
    if splits and split not in splits:
        raise DataError(f"{data if is_path(data) else 'the data'} has no {split} split")
    listing = _list(splits.get(split, data))
    if unused and split == "train":
        listing.notes.append(f"Left out what is beside the training and test splits: {some(unused)}")
    _drop_repeated_paths(listing)
    return listing


def _is_built_in(data: Any) -> bool:
    return isinstance(data, str) and data in _BUILT_IN


def _splits(data: Any) -> tuple[Mapping[str, Any], list[str]]:
    if is_path(data) and Path(data).expanduser().is_dir():
        return split_folders(Path(data).expanduser())
    if isinstance(data, Mapping) and all(isinstance(key, str) for key in data):
        keys = find_splits(data)
        if only_splits(data) or (keys and hasattr(data, "column_names")):
            unused = [key for key in data if key not in keys.values()]
            return {split: data[key] for split, key in keys.items()}, unused
    return {}, []


def _list(data: Any) -> Listing:
    if not is_path(data):
        return list_objects(data)
    path = Path(data).expanduser()
    if path.is_dir():
        return list_classes(path)
    if not path.exists():
        raise DataError(f"{path}: no such file or folder")
    if is_image_name(path.name) or path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz"):
        raise DataError(f"{path} is not a folder of class folders or a CSV file with the columns path,label")
    return list_manifest(path)


def _drop_repeated_paths(listing: Listing) -> None:
    """This needs no decoding, so it covers images that are not drawn too."""
    labels: dict[str, str] = {}
    kept, repeated = [], []
    for item in listing.items:
        if not isinstance(item.source, str):
            kept.append(item)
        elif item.source not in labels:
            labels[item.source] = item.label
            kept.append(item)
        elif labels[item.source] == item.label:
            repeated.append(item.name)
        else:
            listing.problems.append(
                f"one image under two labels: {item.name} is {labels[item.source]!r} and {item.label!r}"
            )
    listing.items = kept
    if repeated:
        listing.notes.append(f"Left out {counted(len(repeated), 'repeated path')}: {some(repeated)}")
