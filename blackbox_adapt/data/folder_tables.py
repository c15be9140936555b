"""Which of the tables in a folder label its images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import DataError
from .columns import ROBOFLOW_TABLE, image_column, is_categorical, other_columns
from .folders import subfolders, walk
from .labels import NoLabels, fold
from .listing import Item, Listing, clean, some
from .manifests import Manifest, manifest_images, read_manifest
from .splits import Splits, role_within
from .table_sets import note_unlisted
from .tables import NoHeader, Table

#: By Hugging Face's and Roboflow's conventions these label the folder, whatever its own folders are called.
NAMED_TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", ROBOFLOW_TABLE)
_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".parquet")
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
    tables = [file for file in files if file.suffix.lower() in _SUFFIXES]
    for path in filter(_is_named, tables):
        _read_named(path, names, found)
    # A competition's sample submission has the right columns and made-up labels.
    others = [path for path in tables if not _is_named(path) and "submission" not in path.name.lower()]
    if len(others) > _MOST_TABLES:
        others = [path for path in others if path.suffix.lower() == ".parquet"]
    for path in () if found.labelling else others:
        try:
            manifest = Manifest(read_manifest(path))
        except (NoHeader, NoLabels):
            continue
        except DataError as error:
            if path.suffix.lower() != ".txt":  # which is mostly prose
                if not _class_folders(folder, names) and not any(subfolders(folder / name) for name in names):
                    raise
                found.notes.append(f"Took no labels from a table: {error}")
            continue
        if _relabels(folder, names, manifest):
            found.labelling[path] = manifest.splits
    return found


def labels_below(others: Sequence[str], images: Sequence[Item]) -> Listing | None:
    """Hugging Face also lets each of a folder's folders have a table of its own."""
    listing = Listing()
    for path in filter(_is_named, map(Path, others)):
        try:
            manifest = Manifest(read_manifest(path))
        except (NoHeader, NoLabels):
            continue
        if not manifest.unnamed_label:
            listing.add(manifest.splits.train())
    if not listing.items:
        return None
    listing.notes += note_unlisted(images, listing)
    return listing


def _is_named(path: Path) -> bool:
    return path.name.lower() in NAMED_TABLES


def _read_named(path: Path, names: Sequence[str], found: FolderTables) -> None:
    table = None
    try:
        manifest = Manifest(table := read_manifest(path))
    except (NoHeader, NoLabels) as error:
        found.notes.append(f"Took no labels from a table: {error}")
        if not names or (table and isinstance(error, NoLabels) and _may_hold_classes(table)):
            otherwise = f". Rename its column of classes; {_as_classes(path.parent)}" if names else ""
            found.doubts.append(f"{error}{otherwise}")
        return
    if not manifest.unnamed_label or _relabels(path.parent, names, manifest):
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


def _may_hold_classes(table: Table) -> bool:
    """Whether some column groups the images, and none groups them as the folders do."""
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
