"""How a folder holds its classes and splits. A layout with two readings is not guessed at."""

import re
from collections import Counter
from functools import partial
from itertools import combinations
from pathlib import Path

from ..errors import DataError
from .folder_tables import NAMED_TABLES, find_tables, labels_below
from .folders import entries, is_folder, is_image_name, note_other_files, subfolders, walk
from .labels import NoLabels, fold
from .listing import Item, Listing, clean, counted, some
from .splits import BATCH, TRAIN, Splits, find_roles, role_of
from .table_sets import combine

# Folder names that say only what kind of file is inside.
_CONTAINER = re.compile(r"data(set)?s?|images?|imgs?|photos|pictures|raw", re.IGNORECASE)
_NOT_A_CLASS = re.compile(r"images|imgs|unlabell?ed", re.IGNORECASE)
_MOST_COMPARED = 200  # class folders


def open_folder(folder: Path, is_split: bool = False) -> Splits:
    """Inside a split, folders are classes whatever their names."""
    found = entries(folder)
    names = [entry.name for entry in found if is_folder(entry)]
    files = [Path(entry.path) for entry in found if not is_folder(entry)]
    tables = find_tables(folder, files, names)
    if tables.labelling:
        return combine(folder, tables.labelling)
    if not tables.doubts and _is_wrapper(folder, names, files):
        return open_folder(folder / names[0], is_split)
    splits = None if is_split else _by_split(folder, names) or _by_class_then_split(folder, names)
    if splits is None:
        splits = Splits.whole(str(folder), partial(_list_classes, folder, is_split, tables.doubts))
    splits.notes += tables.notes
    return splits


def list_pattern(pattern: Path) -> Listing:
    """The folders that the last `*` stands for are the classes."""
    level = max(index for index, part in enumerate(pattern.parts) if part == "*")
    folders = [Path()]
    for part in pattern.parts:
        below = (
            folder / name for folder in folders for name in (subfolders(folder) if part == "*" else [part])
        )
        folders = [folder for folder in below if folder.is_dir()]
    return _list_folders([(folder.parts[level], folder) for folder in folders], [])


def _is_wrapper(folder: Path, names: list[str], files: list[Path]) -> bool:
    """Archives often unpack into one more folder. A lone class with folders of its own is not that."""
    if len(names) != 1 or any(is_image_name(file.name) for file in files):
        return False
    if names[0] == folder.name or _CONTAINER.fullmatch(names[0]):
        return True
    inside = entries(folder / names[0])
    return not role_of(names[0]) and bool(
        any(entry.name in NAMED_TABLES or entry.name.endswith(".parquet") for entry in inside)
        or find_roles([entry.name for entry in inside if is_folder(entry)])
    )


def _by_split(folder: Path, names: list[str]) -> Splits | None:
    if roles := find_roles(names):
        return Splits(str(folder), {name: partial(_list_split, folder / name) for name in names}, roles)
    # Class folders, and beside them a test folder of the same classes.
    classes = [name for name in names if role_of(name) in (None, TRAIN)]
    held_out = {
        name: role
        for name in names
        if name not in classes
        and (role := role_of(name))
        and len(set(map(fold, subfolders(folder / name))) & set(map(fold, classes))) > 1
    }
    if not held_out:
        return None
    rest = [(name, folder / name) for name in names if name not in held_out]
    parts = {name: partial(_list_split, folder / name) for name in held_out}
    return Splits(str(folder), {"": partial(_list_folders, rest, []), **parts}, {"": TRAIN, **held_out})


def _by_class_then_split(folder: Path, names: list[str]) -> Splits | None:
    """apple/train, apple/test, plum/train, plum/test."""
    members: dict[str, list[tuple[str, Path]]] = {}
    for name in names:
        inside = subfolders(folder / name)
        roles = find_roles(inside)
        if TRAIN not in roles.values() or len(roles) < len(inside):
            return None
        for split, role in roles.items():
            if role == TRAIN and len(subfolders(folder / name / split)) > 1:
                raise DataError(
                    f"each folder in {folder} has splits and classes of its own. Give one of them, such as "
                    f"{folder / name}; or if they are the classes, give '{folder / '*' / split}'"
                )
            members.setdefault(role, []).append((name, folder / name / split))
    parts = {role: partial(_list_folders, folders, []) for role, folders in members.items()}
    return Splits(str(folder), dict(parts), {role: role for role in parts}) if parts else None


def _list_split(folder: Path) -> Listing:
    return open_folder(folder, is_split=True).together()


def _list_classes(folder: Path, is_split: bool, doubts: list[str]) -> Listing:
    """Each folder in `folder` is a class, and owns the images at any depth below it."""
    found = entries(folder)
    names = [entry.name for entry in found if is_folder(entry)]
    if not names:
        raise NoLabels(
            doubts[0]
            if doubts
            else f"{folder} has no class folders; put each class's images in a folder of its name, "
            "or give a table with the columns path,label"
        )
    files = [entry.path for entry in found if not is_folder(entry)]
    others = [file for file in files if not is_image_name(file)]
    listing = _list_folders([(name, folder / name) for name in names], others)
    if from_tables := labels_below(folder, others, listing):
        return from_tables
    if loose := [file for file in files if is_image_name(file)]:
        listing.notes.insert(0, f"Left out {counted(len(loose), 'image')} in no class folder: {some(loose)}")
    listing.doubts += doubts or _other_readings(folder, names, is_split)
    return listing


def _list_folders(classes: list[tuple[str, Path]], others: list[str]) -> Listing:
    listing, counts = Listing(), Counter[str]()
    for name, folder in classes:
        label = clean(name)
        items = [Item(item.name, item.source, label) for item in walk(folder, others)]
        listing.items += items
        counts[label] += len(items)
    listing.empty_classes = {clean(name): str(folder) for name, folder in classes if not counts[clean(name)]}
    listing.notes += note_other_files(others)
    return listing


def _other_readings(folder: Path, names: list[str], is_split: bool) -> list[str]:
    inside = {name: subfolders(folder / name) for name in names[:_MOST_COMPARED]}
    as_classes = f"if {some(names)} are the classes, give '{folder / '*'}', with the quotes"
    for name in names if len(names) > 1 else ():
        split = not is_split and role_of(name)
        if split and len(classes := subfolders(folder / name)) > 1:
            return [f"if {some(classes)} are the classes, give {folder / name}; {as_classes}"]
        # "train" is also a vehicle, "valid" a verdict, and "test" the opposite of "control".
        if (_NOT_A_CLASS.fullmatch(name) and (len(names) > 2 or "unlabel" not in name.lower())) or (
            split
            and (len(names) > 2 or any(len(each) > 1 for each in inside.values()))
            and re.search("test|train.|validation", name, re.IGNORECASE)
        ):
            return [f"{folder / name} does not look like a class. Move it away; or {as_classes}"]
    for first, second in combinations([name for name in inside if len(inside[name]) > 1], 2):
        theirs = set(map(fold, inside[second]))
        shared = [name for name in inside[first] if fold(name) in theirs and not BATCH.fullmatch(name)]
        if len(shared) > 1:
            return [
                f"the folders in {folder} have folders of the same names. If {some(shared)} are the classes, "
                f"give the training folder, such as {folder / first}, or '{folder / '*' / '*'}' for all of "
                f"them; {as_classes}"
            ]
    return []
