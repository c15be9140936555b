"""Which of the tables in a folder label its images."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import DataError
from .columns import ROBOFLOW_TABLE, image_column, is_categorical, other_columns
from .folders import subfolders, walk
from .labels import NoLabels, fold
from .listing import Listing, clean, some
from .manifests import Manifest, manifest_images, read_manifest
from .splits import BATCH, Splits, role_within
from .table_sets import note_unlisted
from .tables import TABLE_SUFFIXES, NoHeader

#: By Hugging Face's and Roboflow's conventions these label the folder, whatever its own folders are called.
NAMED_TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", ROBOFLOW_TABLE)
_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".parquet")
_ABOUT_LABELS = re.compile(r".*(label|metadata|annotation|truth|classes)", re.IGNORECASE)
_MOST_TABLES = 20  # more are each an image's own

Placed = set[tuple[tuple[str, ...], str]]  # the folders above an image, and its label


@dataclass
class FolderTables:
    labelling: dict[Path, Splits] = field(default_factory=dict)
    #: About the tables that are not read, if the folders are taken for the classes.
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def find_tables(folder: Path, files: Sequence[Path], names: Sequence[str]) -> FolderTables:
    """`files` and `names` are the files and the folders directly in `folder`."""
    found = FolderTables()
    for path in filter(_is_named, files):
        _read_named(path, names, found)
    others = [path for path in files if not _is_named(path) and _may_label(path)]
    if len(others) > _MOST_TABLES:
        others = [path for path in others if path.suffix.lower() == ".parquet"]
    for path in () if found.labelling else others:
        _read_other(path, names, found)
    return found


def labels_below(folder: Path, others: Sequence[str], by_folder: Listing) -> Listing | None:
    """Hugging Face also lets each of a folder's folders have a table of its own. Others raise a doubt."""
    listing = Listing()
    for path in (Path(name) for name in others if _ABOUT_LABELS.match(os.path.basename(name))):  # noqa: PTH119
        if path.parent == folder or path.suffix.lower() not in (".csv", ".jsonl", ".parquet"):
            continue
        try:
            manifest = Manifest(read_manifest(path))
        except (NoHeader, NoLabels):
            continue
        except DataError:
            if _is_named(path):
                raise
            continue
        if _is_named(path) and not manifest.unnamed_label:
            listing.add(manifest.splits.train())
        elif len({item.label for item in manifest.splits.together().items}) > 1 and not by_folder.doubts:
            by_folder.doubts.append(
                f"{path} gives the images of one folder several classes. To use such tables, name them "
                f"metadata{path.suffix} and their column of classes 'label'; {_as_classes(folder)}"
            )
    if not listing.items:
        return None
    listing.notes += note_unlisted(by_folder.items, listing)
    return listing


def _may_label(path: Path) -> bool:
    suffix = path.suffix.lower()
    if "submission" in path.name.lower():  # a competition's sample has the right columns and made-up labels
        return False
    return suffix in _SUFFIXES or (suffix in TABLE_SUFFIXES and bool(_ABOUT_LABELS.match(path.name)))


def _is_named(path: Path) -> bool:
    return path.name.lower() in NAMED_TABLES


def _read_named(path: Path, names: Sequence[str], found: FolderTables) -> None:
    try:
        manifest = Manifest(read_manifest(path))
    except (NoHeader, NoLabels) as error:
        found.notes.append(f"Took no labels from a table: {error}")
        if not names:
            found.doubts.append(str(error))
        elif isinstance(error, NoLabels) and _may_hold_classes(path):
            found.doubts.append(f"{error}. Rename its column of classes; {_as_classes(path.parent)}")
        return
    listing = manifest.splits.together()
    if names and not listing.items and not listing.problems:
        found.notes.append(f"Took no labels from a table: {path} has none")
    elif not manifest.unnamed_label or _relabels(path.parent, names, manifest):
        found.labelling[path] = manifest.splits


def _read_other(path: Path, names: Sequence[str], found: FolderTables) -> None:
    """Such a table may be about anything, so its faults count only if the folders look like no classes."""
    folder, batches = path.parent, all(map(BATCH.fullmatch, names))
    try:
        manifest = Manifest(read_manifest(path))
    except NoHeader:
        return
    except NoLabels as error:
        if (batches or _ABOUT_LABELS.match(path.name)) and _may_hold_classes(path):
            otherwise = f"; {_as_classes(folder)}" if _class_folders(folder, names) else ""
            found.doubts.append(f"{error}. Rename its column of classes{otherwise}")
        return
    except DataError as error:
        if path.suffix.lower() == ".txt":  # which is mostly prose
            return
        if not _class_folders(folder, names) and not any(subfolders(folder / name) for name in names):
            raise
        found.notes.append(f"Took no labels from a table: {error}")
        found.doubts += [f"{error}; or {_as_classes(folder)}"] if batches else []
        return
    if _relabels(folder, names, manifest):
        found.labelling[path] = manifest.splits


def _relabels(folder: Path, names: Sequence[str], manifest: Manifest) -> bool:
    """Whether the table, and not the folders, gives the classes. Raises if either might."""
    if "confidence" in manifest.table.headings:  # the output of `predict`
        return False
    items = manifest.splits.together().items
    files = [(Path(item.source), item.label) for item in items if isinstance(item.source, str)]
    placed = {
        (path.parent.relative_to(folder).parts, label)
        for path, label in files
        if folder in path.parents and path.is_file()
    }
    placed = {(parts, label) for parts, label in placed if ".." not in parts}
    if placed and _agrees(placed):
        return False
    if not placed and (files or not items):  # it lists other images, or none
        return not names and bool(items)
    parents = sorted({parts[-1] for parts, _ in placed if parts and not role_within(parts[-1])[0]})
    for classes in (_class_folders(folder, names), parents):
        if len(classes) > 1:
            raise DataError(
                f"{manifest.table} and the folders {some(classes)} give different classes. "
                f"For the table's, give {manifest.table}; {_as_classes(folder)}"
            )
    return True


def _class_folders(folder: Path, names: Sequence[str]) -> list[str]:
    """Those that could be classes."""
    return [name for name in names if not role_within(name)[0] and any(walk(folder / name, []))]


def _agrees(placed: Placed) -> bool:
    """Whether each label is the name of a folder above its image, or stands for one folder alone."""
    if all(fold(label) in [fold(clean(part)) for part in parts] for parts, label in placed):
        return True
    pairs = {(parts[-1] if parts else "", label) for parts, label in placed}
    folders, labels = {folder for folder, _ in pairs}, {label for _, label in pairs}
    return 1 < len(pairs) == len(folders) == len(labels) and "" not in folders


def _may_hold_classes(path: Path) -> bool:
    """Whether some column groups the images, and none groups them as the folders do."""
    table = read_manifest(path)
    folders = [Path(item.name).parent.parts for item in manifest_images(table)]
    columns = (table.column(index) for index in other_columns(table, [image_column(table)]))
    groupings = [
        set(zip(folders, (clean(str(cell)) for cell in cells), strict=True))
        for cells in columns
        if is_categorical(cells)
    ]
    return bool(groupings) and not any(map(_agrees, groupings))


def _as_classes(folder: Path) -> str:
    return f"if the folders are the classes, move the table away or give '{folder / '*'}', with the quotes"
