"""Tables that list images."""

import os
from collections.abc import Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from ..errors import DataError
from .columns import LABEL, PATH, image_column, label_cells, split_column
from .labels import SEVERAL, check_typed_labels, class_name, is_blank
from .listing import Item, Listing, some
from .locating import locate
from .objects import is_file_object, read_file_object
from .splits import TRAIN, Splits, role_of
from .tables import Table, read_table


def read_manifest(path: Path) -> Table:
    return read_table(path, [PATH, LABEL])


def manifest_images(table: Table) -> list[Item]:
    """Every row's image, which needs no labels."""
    cells = table.column(image_column(table))
    return _images(table, cells, range(len(cells)), None)


class Manifest:
    """A table with labels. Raises NoLabels for one without."""

    def __init__(self, table: Table) -> None:
        self.table = table
        images = image_column(table)
        split, self._splits = split_column(table, images)
        self._labels, self.unnamed_label = label_cells(table, [images, split])
        self._cells = table.column(images)

    @cached_property
    def splits(self) -> Splits:
        """Rows with no split train, unless others are marked for that."""
        roles = {value: role_of(value) for value in set(self._splits)}
        blank = "rows with no split" if TRAIN in roles.values() else TRAIN
        groups: dict[str, list[int]] = {}
        for row, value in enumerate(self._splits if any(self._splits) else ()):
            groups.setdefault(roles[value] or value or blank, []).append(row)
        if not groups:
            return Splits.whole(str(self.table), cache(partial(self._list, range(len(self._cells)), None)))
        parts = {name: cache(partial(self._list, rows, role_of(name))) for name, rows in groups.items()}
        return Splits(str(self.table), dict(parts), {name: name for name in groups if role_of(name)})

    def _list(self, rows: Sequence[int], role: str | None) -> Listing:
        table = self.table
        listing = Listing(problems=list(table.problems))
        if self.unnamed_label:
            listing.notes.append(f"Took the column {self.unnamed_label!r} of {table} to hold the labels")
        for row, item in zip(rows, _images(table, self._cells, rows, role), strict=True):
            cell, label = self._cells[row], self._labels[row]
            if is_file_object(cell):
                item = item._replace(source=read_file_object(cell))
            try:
                if table.lines and any(
                    isinstance(text, str) and "\n" in text.strip() for text in (cell, label)
                ):
                    raise DataError("a cell spans lines; is a quote not closed?")
                if is_blank(label):
                    listing.unlabelled += [] if is_blank(cell) else [item]
                elif is_blank(cell):
                    raise DataError(f"the label {label!r} has no path")
                elif isinstance(label, list) and len(label) > 1:
                    raise DataError(f"{item.name} {SEVERAL}; keep one of {some(map(repr, label))}")
                else:
                    listing.items.append(item._replace(label=class_name(label)))
            except DataError as error:
                listing.problems.append(f"{table.place(row)}: {error}")
        check_typed_labels(listing, str(table))
        return listing


def _images(table: Table, cells: Sequence[Any], rows: Sequence[int], role: str | None) -> list[Item]:
    names = {row: name for row in rows if (name := _file_name(cells[row]))}
    files = dict(zip(names, locate(list(names.values()), table.path, role), strict=True))
    return [
        files.get(row)
        or Item(table.place(row), DataError("the row has no path") if is_blank(cells[row]) else cells[row])
        for row in rows
    ]


def _file_name(cell: Any) -> str | None:
    """None for a cell that is empty, or holds the image itself."""
    if isinstance(cell, dict) and not cell.get("bytes"):
        cell = cell.get("path")
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return str(cell).strip() if isinstance(cell, str | int | os.PathLike) else None
