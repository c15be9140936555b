"""CSV files that list images."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PureWindowsPath

from ..errors import DataError
from .listing import Item, Listing, clean, fold, raise_problems, some
from .tables import read_table

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")
_PATH = {"path": ["file", "filename", "filepath", "image", "imagefile", "imagename", "imagepath", "img"]}
_LABEL = {"label": ["class", "classname", "category", "labels", "target"]}


def list_manifest(path: Path) -> Listing:
    listing = Listing()
    locate = _locator(path)
    for line, (file, label) in read_table(path, _PATH | _LABEL, listing.problems):
        if "\n" in file + label:
            listing.problems.append(f"{path}, line {line}: a cell spans lines; is a quote not closed?")
        elif not file:
            listing.problems.append(f"{path}, line {line}: the label {label!r} has no path")
        elif not label:
            listing.unlabelled.append(locate(file))
        else:
            listing.items.append(locate(file)._replace(label=clean(label)))

    spellings: dict[str, dict[str, str]] = {}
    for item in listing.items:
        spellings.setdefault(fold(item.label), {}).setdefault(item.label, item.name)
    for labels in spellings.values():
        if len(labels) > 1:
            examples = some(f"{label!r} ({name})" for label, name in labels.items())
            listing.problems.append(f"{path}: labels differ only in letter case: {examples}; use one")
    return listing


def manifest_images(path: Path) -> Iterator[Item]:
    """The images of a manifest, which needs no labels for this."""
    problems: list[str] = []
    locate = _locator(path)
    for line, (file,) in read_table(path, _PATH, problems):
        yield locate(file) if file else Item(f"{path}, line {line}", DataError("the row has no path"))
    raise_problems(problems)


def _locator(manifest: Path) -> Callable[[str], Item]:
    """Finds files as Windows and macOS do, so that a manifest written there works anywhere."""

    @cache
    def entries(folder: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        with suppress(OSError, ValueError):  # opening the file will report it
            for entry in folder.iterdir():
                names.setdefault(clean(entry.name).casefold(), []).append(entry.name)
        return names

    def locate(cell: str) -> Item:
        if "://" in cell:
            return Item(cell, DataError("addresses are not fetched; download the image and list its path"))
        if os.name != "nt" and PureWindowsPath(cell).drive and not cell.startswith("/"):
            return Item(cell, DataError(f"a path on a Windows drive; make it relative to {manifest.name}"))
        path = manifest.parent / cell.replace("\\", "/")
        if not os.path.lexists(path):
            found = Path()
            for part in path.parts:
                matches = entries(found).get(clean(part).casefold(), [])
                found /= matches[0] if len(matches) == 1 else part
            path = found
        return Item(str(path), str(path))

    return locate
