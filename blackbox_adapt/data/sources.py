"""Whatever a user gives as labelled data -> listings of its training and test images."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import DataError
from .columns import LABEL, PATH
from .demo import list_demo
from .folder_tables import NAMED_TABLES
from .folders import is_image_name
from .labels import merge_whole_numbers
from .layouts import list_pattern, open_folder
from .listing import Listing, counted, some
from .manifests import Manifest, read_manifest
from .objects import is_one_image, is_path, list_objects
from .signs import list_signs
from .splits import TEST, TRAIN, Splits, find_roles
from .table_sets import split_by_folder
from .tables import Table, as_table

_BUILT_IN = {"demo": list_demo, "demo-signs": list_signs}


def list_task(data: Any, test: Any) -> tuple[Listing, Listing | None]:
    """The training images, and those of `test`, or else of the data's own test split if it has one."""
    held_out = None if test is None else list_test(test)
    try:
        splits = _open(data)
    except (DataError, OSError) as error:
        return Listing(problems=[str(error)]), held_out
    pool = _checked(splits.train, splits.name)
    pool.problems += pool.doubts
    if pool.unlabelled:
        pool.notes.append(f"Found {counted(len(pool.unlabelled), 'training image')} with no label")
    if test is None:
        try:
            own, notes = splits.held_out()
            pool.notes += notes
            held_out = own and _without_blanks(_checked(lambda: own, splits.name))
        except (DataError, OSError) as error:
            pool.problems.append(str(error))
    return pool, held_out


def list_test(data: Any) -> Listing:
    """The test split if the data has splits, or else all of it."""
    return _without_blanks(_checked(lambda: _open(data).test(), _name(data, "the test data")))


def _open(data: Any) -> Splits:
    name = _name(data, "the data")
    if isinstance(data, str) and data in _BUILT_IN:
        roles = {TRAIN: TRAIN, TEST: TEST}
        return Splits(name, {role: partial(_BUILT_IN[data], role) for role in roles}, roles)
    if is_path(data):
        return _open_path(Path(data).expanduser())
    if table := as_table(data) or _named_columns(data):
        return Manifest(table).splits
    if isinstance(data, Mapping) and data and all(isinstance(key, str) for key in data):
        if roles := find_roles(data):
            return Splits(name, {key: partial(_list_all, part) for key, part in data.items()}, roles)
        if hasattr(data, "column_names") and TRAIN in data:  # Hugging Face's splits, whatever the others are
            return Splits(name, {key: partial(_list_all, part) for key, part in data.items()}, {TRAIN: TRAIN})
    return Splits.whole(name, partial(list_objects, data))


def _open_path(path: Path) -> Splits:
    if path.is_dir():
        return open_folder(path)
    if not path.exists():
        if "*" in path.parts:
            return Splits.whole(str(path), partial(list_pattern, path))
        raise DataError(f"{path}: no such file or folder")
    if is_image_name(path.name) or path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz"):
        raise DataError(f"{path} is not a folder of class folders or a table with the columns path,label")
    splits = Manifest(read_manifest(path)).splits
    return split_by_folder(path.parent, splits) if path.name.lower() in NAMED_TABLES else splits


def _list_all(data: Any) -> Listing:
    return _open(data).together()


def _name(data: Any, otherwise: str) -> str:
    return str(data) if is_path(data) else otherwise


def _named_columns(data: Any) -> Table | None:
    """Tells {"path": [...], "label": [...]} from a mapping of two classes that have such names."""
    if not isinstance(data, dict) or hasattr(data, "column_names"):
        return None
    headings, columns = [str(key) for key in data], list(data.values())
    if not (PATH.candidates(headings) and (found := LABEL.candidates(headings))):
        return None
    if not all(hasattr(column, "__len__") and len(column) == len(columns[0]) for column in columns):
        return None
    labels = columns[found[0]]
    if any(
        is_image_name(str(x)) if is_path(x) else is_one_image(x) and getattr(x, "ndim", 2) for x in labels
    ):
        return None
    return Table(None, headings, lambda index: list(columns[index]))


def _checked(lister: Callable[[], Listing], name: str) -> Listing:
    try:
        listing = lister()
    except (DataError, OSError) as error:
        return Listing(problems=[str(error)])
    merge_whole_numbers(listing)
    _drop_repeated_paths(listing)
    if not listing.items and not listing.problems:
        missing = "labels; fill in some for each class" if listing.unlabelled else "images"
        listing.problems.append(f"{name} has no {missing}")
    return listing


def _without_blanks(test: Listing) -> Listing:
    if names := [item.name for item in test.unlabelled]:
        test.notes.append(f"Left out {counted(len(names), 'test image')} with no label: {some(names, 3)}")
    return test


def _drop_repeated_paths(listing: Listing) -> None:
    """This needs no decoding, so it covers images that are not drawn too."""
    labels: dict[str, str] = {}
    kept, repeated = [], []
    for item in listing.items + listing.unlabelled:
        if not isinstance(item.source, str):
            kept.append(item)
        elif item.source not in labels:
            labels[item.source] = item.label
            kept.append(item)
        elif item.label in ("", labels[item.source]):
            repeated.append(item.name)
        else:
            listing.problems.append(
                f"one image under two labels: {item.name} is {labels[item.source]!r} and {item.label!r}"
            )
    listing.items = [item for item in kept if item.label]
    listing.unlabelled = [item for item in kept if not item.label]
    if repeated:
        listing.notes.append(f"Left out {counted(len(repeated), 'repeated path')}: {some(repeated)}")
