"""Rows and columns, whatever held them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import DataError


class NoHeader(DataError):
    """The file may be sound, but is not the kind of table that was wanted."""


@dataclass(frozen=True)
class Role:
    """What a column is for, and its usual headings, in tiers from the most to the least telling."""

    name: str
    others: tuple[str, ...]  # each a tier, with spaces between its headings

    def candidates(self, headings: Sequence[str]) -> list[int]:
        plain = [plain_heading(heading) for heading in headings]
        for tier in (self.name, *self.others):
            if found := [index for index, heading in enumerate(plain) if heading in tier.split()]:
                return found
        return []


@dataclass
class Table:
    path: Path | None  # None for a table in memory
    headings: list[str]
    column: Callable[[int], Sequence[Any]]  # reads one; an empty cell is None or ""
    lines: Sequence[int] | None = None  # where each row starts, in a text file
    problems: list[str] = field(default_factory=list)
    #: Columns that the file itself declares to hold images or classes, by the name of their role.
    declared: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def __str__(self) -> str:
        return str(self.path or "the table")

    def place(self, row: int) -> str:
        return f"{self}, row {row}" if self.lines is None else f"{self}, line {self.lines[row]}"

    def find(self, role: Role) -> int | None:
        declared = self.declared.get(role.name, ())
        found = declared if len(declared) == 1 else role.candidates(self.headings)
        if len(found) > 1:
            rivals = " and ".join(repr(self.headings[index]) for index in found)
            raise DataError(
                f"{self}: the columns {rivals} could each be the {role.name}; name just one {role.name!r}"
            )
        return found[0] if found else None

    def require(self, role: Role) -> int:
        if (index := self.find(role)) is None:
            raise NoHeader(f"{self} needs a column named {role.name!r}; it has {self.describe_columns()}")
        return index

    def describe_columns(self) -> str:
        more = f" and {len(self.headings) - 10:,} more" if len(self.headings) > 10 else ""
        return ", ".join(map(repr, self.headings[:10])) + more or "none"


def plain_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def from_records(records: Sequence[Mapping[Any, Any]], path: Path | None = None) -> Table:
    keys = list(dict.fromkeys(key for record in records for key in record))
    # "Label" in one record and "label" in the next are one column.
    spellings: dict[str, list[Any]] = {}
    for key in keys:
        spellings.setdefault(str(key).strip().casefold(), []).append(key)
    columns = list(spellings.values())

    def column(index: int) -> list[Any]:
        return [next((record[key] for key in columns[index] if key in record), None) for record in records]

    return Table(path, [str(keys[0]) for keys in columns], column)
