"""Images that are known but not yet decoded, and the handling of their names."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..core.wording import printable
from ..errors import DataError

_MAX_PROBLEMS_SHOWN = 100


class Item(NamedTuple):
    """`source` is a path, bytes, a PIL image, an array, a `Deferred`, or the error met in finding it."""

    name: str
    source: Any
    label: str = ""


@dataclass(frozen=True, slots=True)
class Deferred:
    """An image that a data set produces on request."""

    fetch: Callable[[int], Any]
    index: int


@dataclass
class Listing:
    """Problems are collected, not raised, so that the user can fix them all in one go."""

    items: list[Item] = field(default_factory=list)
    unlabelled: list[Item] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    empty_classes: dict[str, str] = field(default_factory=dict)  # class -> where it was looked for
    #: Other ways to read the data. They stop a fit, but not a test, whose classes must match known ones.
    doubts: list[str] = field(default_factory=list)
    default_shots: int | None = None

    def add(self, other: "Listing") -> None:
        self.items += other.items
        self.unlabelled += other.unlabelled
        self.notes += other.notes
        self.problems += other.problems
        self.doubts += other.doubts
        self.empty_classes |= other.empty_classes


def raise_problems(problems: Sequence[str]) -> None:
    problems = [printable(problem) for problem in dict.fromkeys(problems)]
    if len(problems) == 1:
        raise DataError(problems[0])
    if problems:
        lines = problems[:_MAX_PROBLEMS_SHOWN]
        if len(problems) > len(lines):
            lines.append(f"and {len(problems) - len(lines):,} more")
        raise DataError("\n  ".join([f"{len(problems):,} problems in the data:", *lines]))


def some(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def clean(name: str) -> str:
    """One spelling for names that look the same: macOS splits accents off, and people add spaces."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\0", " ").split())


def natural_key(name: str) -> tuple[list[Any], str]:
    """Sorts "class 2" before "class 10"."""
    parts = re.split(r"(\d{1,50})", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name
