"""Folders of images, of class folders, and of splits."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from ..core.paths import RUN_RECORD
from ..errors import DataError, UsageError
from .listing import Item, Listing, clean, counted, natural_key, some

Split = Literal["train", "test"]

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".png", ".apng", ".webp", ".tif", ".tiff"),
    *(".bmp", ".gif", ".avif", ".heic", ".heif", ".hif", ".pbm", ".pgm", ".ppm", ".pnm"),
)
_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "__pycache__", "@eadir"}
_SPLITS = {"train": ["train", "training"], "test": ["test", "testing", "val", "valid", "validation"]}


def find_splits(names: Collection[str]) -> dict[str, str]:
    """Which names are the training and the test split; the first spelling in `_SPLITS` wins."""
    lower = {name.lower(): name for name in names}
    return {
        split: lower[spelling]
        for split, spellings in _SPLITS.items()
        for spelling in reversed(spellings)
        if spelling in lower
    }


def only_splits(names: Collection[str]) -> bool:
    return all(name.lower() in _SPLITS["train"] + _SPLITS["test"] for name in names)


def split_folders(folder: Path) -> tuple[dict[str, Path], list[str]]:
    """The splits in `folder` and the folders beside them, or nothing if it holds classes."""
    names = _subfolders(folder)
    splits = {split: folder / name for split, name in find_splits(names).items()}
    # "train" is also a vehicle, so the name alone decides nothing.
    nested = all(_subfolders(path) for path in splits.values())
    if only_splits(names) or (len(splits) == 2 and nested):
        return splits, [name for name in names if folder / name not in splits.values()]
    return {}, []


def list_classes(folder: Path) -> Listing:
    """Each folder in `folder` is a class, and owns the images at any depth below it."""
    listing = Listing()
    others: list[str] = []
    loose: list[str] = []
    for entry in _entries(folder):
        if not entry.is_dir():
            (loose if is_image_name(entry.name) else others).append(entry.path)
            continue
        label = clean(entry.name)
        items = [Item(name, source, label) for name, source, _ in walk(Path(entry.path), others)]
        listing.items += items
        if not items:
            listing.empty_classes[label] = entry.path
    if not listing.items and not listing.empty_classes:
        raise DataError(
            f"{folder} has no class folders; put each class's images in a folder of its name, "
            "or give a CSV file with the columns path,label"
        )
    if loose:
        listing.notes.append(f"Left out {counted(len(loose), 'image')} in no class folder: {some(loose)}")
    listing.notes += note_other_files(others)
    return listing


def walk(folder: Path, others: list[str], above: frozenset[Path] = frozenset()) -> Iterator[Item]:
    """The images below `folder`, in natural order. The names of other files are added to `others`."""
    real = folder.resolve()
    if real in above:  # a link back to a parent
        return
    try:
        entries = _entries(folder)
    except DataError as error:
        yield Item(str(folder), error)
        return
    for entry in entries:
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
            yield from walk(Path(entry.path), others, above | {real})
        elif is_image_name(entry.name):
            yield Item(entry.path, entry.path)
        else:
            others.append(entry.path)


def refuse_to_hide(out: Path, data: Path) -> None:
    """A fit's folder is skipped, so a fit written into a class or split folder would hide it from then on."""
    if (
        data.resolve() in out.resolve().parents
        and out.is_dir()
        and not _holds_fits(out)
        and any(walk(out, []))
    ):
        raise UsageError(f"{out} holds some of the images in {data}. Give --out a folder of its own.")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def note_other_files(names: list[str]) -> list[str]:
    if not names:
        return []
    return [f"Left out {counted(len(names), 'file')} without an image extension: {some(names)}"]


def _subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in _entries(folder) if entry.is_dir()]


def _holds_fits(folder: Path) -> bool:
    """Whether it is the output of one fit, or of several, which may well lie beside the classes."""
    # A bare run/ is left where --out was the data folder itself.
    if any(folder.glob(RUN_RECORD.name if folder.name == RUN_RECORD.parent.name else str(RUN_RECORD))):
        return True
    fits = {record.parents[1] for record in folder.glob(f"*/{RUN_RECORD}")}
    if not fits or folder.name == "runs":
        return bool(fits)
    others = set(folder.iterdir()) - fits - {folder / "comparison.png"}
    return not any(path.is_dir() or is_image_name(path.name) for path in others)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _CLUTTER]
    except OSError as error:
        raise DataError(f"cannot list {folder}: {error.strerror}") from None
    kept = [entry for entry in kept if not (entry.is_dir() and _holds_fits(Path(entry.path)))]
    return sorted(kept, key=lambda entry: natural_key(entry.name))
