"""Finding the files that a table names.

Names match as on Windows and macOS, so that a table written there works anywhere. An id needs no extension,
and no folder if only one fits.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PureWindowsPath

from ..errors import DataError
from .folders import is_folder, is_image_name
from .listing import Item, clean, some
from .splits import role_within
from .tables.formulas import pictured

_FOLDER_OF_TABLES = re.compile(r"annotations?|labels|meta(data)?|splits", re.IGNORECASE)
_DEPTH = 3  # of the folders below the table that are searched
_MOST_FOLDERS = 2_000
_SAMPLED = 200  # rows that decide whether paths start at the table's own folder


def locate(cells: Sequence[str], table: Path | None, role: str | None = None) -> list[Item]:
    """`role` is the rows' split, if known. A table in memory starts from the working folder."""
    finder, start = _Finder(), table.parent if table else Path()
    names = [cell.replace("\\", "/") for cell in cells]
    names = [os.path.expanduser(name) if name.startswith("~/") else name for name in names]  # noqa: PTH111
    sample = names[:: len(names) // _SAMPLED + 1]
    # `predict` writes paths from the working folder, and annotations/ holds paths from the folder above.
    root = (
        Path(os.path.normpath(start / "..")) if _FOLDER_OF_TABLES.fullmatch(start.absolute().name) else start
    )
    starts = [start, root, *([Path()] if any("/" in name for name in sample) else [])]
    base = next((folder for folder in starts if any(finder.find(folder, name) for name in sample)), None)
    if table is None or base:
        found = [finder.find(base if table and base else start, name) for name in names]
    else:
        found = finder.search(root, names, role or role_within(table.stem)[0])
    return [_item(cell, name, paths, start) for cell, name, paths in zip(cells, names, found, strict=True)]


def _item(cell: str, name: str, paths: list[Path], start: Path) -> Item:
    if len(paths) > 1:
        return Item(cell, DataError(f"could be any of {some(map(str, paths))}; write its whole path"))
    if not paths and "://" in cell:
        return Item(cell, DataError("addresses are not fetched; download the image and list its path"))
    if not paths and os.name != "nt" and PureWindowsPath(cell).drive and not cell.startswith("/"):
        return Item(cell, DataError("a path on a Windows drive; make it relative to the table's folder"))
    path = str(paths[0] if paths else start / name)
    return Item(path, path)


def _key(name: str) -> str:
    return clean(pictured(name)).casefold()


class _Finder:
    def __init__(self) -> None:
        self._contents = cache(_contents)

    def find(self, start: Path, name: str) -> list[Path]:
        path = start / name
        if os.path.isfile(path):  # noqa: PTH113  (Path's raises for a name that is too long)
            return [path]
        folder = Path()
        for part in path.parent.parts:
            matches = [] if os.path.lexists(folder / part) else self._contents(folder).get(_key(part), [])
            folder /= matches[0] if len(matches) == 1 else part
        contents = self._contents(folder)
        # A column of numeric ids turns into floats once it has had an empty cell.
        matches = contents.get(_key(path.name)) or contents.get(_key(path.name).removesuffix(".0"), [])
        return [folder / match for match in matches if not os.path.isdir(folder / match)]  # noqa: PTH112

    def search(self, start: Path, names: list[str], role: str | None) -> list[list[Path]]:
        """Competitions number their training and test images alike, so the folder must be beyond doubt."""
        folders = _folders_below(start)
        named = [f for f in folders if role in [role_within(part)[0] for part in f.relative_to(start).parts]]
        for candidates in ([named] if role else []) + [folders]:
            holders: dict[str, list[Path]] = {}
            for folder in candidates:
                for key in self._contents(folder):
                    holders.setdefault(key.removesuffix(".0"), []).append(folder)
            hits = [
                {
                    f: paths
                    for f in holders.get(_key(name.partition("/")[0]).removesuffix(".0"), ())
                    if (paths := self.find(f, name))
                }
                for name in names
            ]
            if any(hits):
                break
        complete = [folder for folder in hits[0] if all(folder in hit for hit in hits)] if hits else []
        return [[path for folder in complete or hit for path in hit[folder]] for hit in hits]


def _contents(folder: Path) -> dict[str, list[str]]:
    """A folder's names by their key, and its images by the key of their stem too."""
    names: dict[str, list[str]] = {}
    stems: dict[str, list[str]] = {}
    with suppress(OSError, ValueError), os.scandir(folder) as entries:  # opening the file will report it
        for entry in entries:
            names.setdefault(_key(entry.name), []).append(entry.name)
            if is_image_name(entry.name):
                stems.setdefault(_key(entry.name.rpartition(".")[0]), []).append(entry.name)
    return {key: sorted(found) for key, found in (names | stems).items()}


def _folders_below(start: Path) -> list[Path]:
    found: list[Path] = []
    level = [start]
    for _ in range(_DEPTH):
        below = []
        for folder in level:
            with suppress(OSError), os.scandir(folder) as entries:
                below += [
                    Path(e.path) for e in entries if is_folder(e) and not e.name.startswith((".", "__"))
                ]
        if len(found) + len(below) > _MOST_FOLDERS:
            break
        found += (level := sorted(below))
    return found
