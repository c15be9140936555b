"""The manifest that a person fills in, and `fit` reads back."""

import csv
import io
import os
from collections.abc import Iterable
from pathlib import Path

from ..core.paths import write_atomically
from ..data import Item, spreadsheet_safe
from ..errors import UsageError

_HEADER = "path,label"


def check_out(out: Path) -> None:
    """Only a manifest that nobody has filled in may be replaced, since labels are a person's work."""
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise UsageError(f"--out must name a .csv file, which {out} is not.")
    if out.exists():
        lines = out.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        if lines and not (lines[0] == _HEADER and all(_is_blank_row(row) for row in csv.reader(lines[1:]))):
            raise UsageError(f"{out} exists and may hold labels, so it is not replaced. Give another --out.")


def write_manifest(out: Path, items: Iterable[Item]) -> None:
    """Paths are relative to the file, so that it can be moved together with the images."""
    text, start = io.StringIO(), out.parent.resolve()
    text.write(f"{_HEADER}\n")
    rows = ((spreadsheet_safe(_relative(item.source, start)), spreadsheet_safe(item.label)) for item in items)
    csv.writer(text, lineterminator="\n").writerows(rows)
    # Without the mark, Excel reads anything beyond ASCII in a legacy encoding.
    write_atomically(out, text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig"))


def _is_blank_row(row: list[str]) -> bool:
    return row[1:] == [""]


def _relative(file: str, start: Path) -> str:
    # `..` leads to the real parent of a linked folder. A linked file keeps the name that the user knows.
    path = Path(file).parent.resolve() / Path(file).name
    return Path(os.path.relpath(path, start) if path.anchor == start.anchor else path).as_posix()
