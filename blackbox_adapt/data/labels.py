"""Labels as people and programs write them -> class names."""

import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any

from ..errors import DataError
from .listing import Listing, clean, some
from .tables.formulas import pictured

SEVERAL = "has several labels, but an image must be of one class"
_DECIMAL = re.compile(r"[+-]?(0|[1-9][0-9]*)([.,][0-9]+)?")  # not 007, which is a name
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:[.,]0+)?")
_QUOTED_LIST = re.compile(r"""\[\s*(['"]).*\1\s*,\s*['"].*['"]\s*\]|\[\s*\d+(\s*[, ]\s*\d+)+\s*\]""")


class NoLabels(DataError):
    """There may be images, but nothing says what they show."""


def class_name(label: Any) -> str:
    if hasattr(label, "tolist"):
        label = label.tolist()
    if isinstance(label, list | tuple | set) and label:
        if len(label) > 1:
            raise DataError(f"{label!r:.60} {SEVERAL}")
        (label,) = label
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if not isinstance(label, str | int) or not clean(str(label)):
        raise DataError(f"a label must be one name or whole number, not {label!r:.40}")
    return clean(str(label))


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and cell != cell) or (isinstance(cell, list) and not cell)


def fold(name: str) -> str:
    """What a spreadsheet or a typist may not preserve is dropped: letter case, and how a number is written.

    A single letter keeps its case, which may be what is classified.
    """
    if _DECIMAL.fullmatch(name):
        return str(Decimal(name.replace(",", ".")).as_integer_ratio()) if len(name) < 100 else name
    return pictured(name.casefold() if len(name) > 1 else name)


def match_names(names: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
    """The index of each name that is a class, in another spelling too where that leaves no doubt."""
    exact = {clean(name): index for index, name in enumerate(classes)}
    folded: dict[str, list[int]] = {}
    for name, index in exact.items():
        folded.setdefault(fold(name), []).append(index)
    matches = {}
    for name in names:
        candidates = [exact[name]] if name in exact else folded.get(fold(name), [])
        if len(candidates) == 1:
            matches[name] = candidates[0]
    return matches


def merge_whole_numbers(listing: Listing) -> None:
    """`1` and `1.0` are one class: a column of integers turns into floats once it has had an empty cell."""
    spellings: dict[str, list[str]] = {}
    for label in sorted({item.label for item in listing.items}):
        if match := _WHOLE.fullmatch(label):
            spellings.setdefault(match[1], []).append(label)
    merged = {label: labels[0] for labels in spellings.values() for label in labels[1:]}
    if merged:
        listing.items = [item._replace(label=merged.get(item.label, item.label)) for item in listing.items]
        listing.notes.append("Took " + some(f"{label!r} to be {name!r}" for label, name in merged.items()))


def check_typed_labels(listing: Listing, where: str) -> None:
    """What goes wrong with labels that are typed into cells."""
    examples: dict[str, str] = {}
    spellings: dict[str, list[str]] = {}
    for item in listing.items:
        examples.setdefault(item.label, item.name)
    for label, name in examples.items():
        spellings.setdefault(fold(label), []).append(label)
        if _joins_labels(label, examples):
            listing.problems.append(
                f"{where}: {name} {SEVERAL}; keep one of {label!r}, or name that class without a separator"
            )
    for labels in spellings.values():
        if len(labels) > 1 and not all(map(_WHOLE.fullmatch, labels)):
            how = "how a number is written" if _DECIMAL.fullmatch(labels[0]) else "letter case"
            named = some(f"{label!r} ({examples[label]})" for label in labels)
            listing.problems.append(f"{where}: labels differ only in {how}: {named}; use one")


def _joins_labels(label: str, labels: Collection[str]) -> bool:
    """Names have commas and spaces in them too, so those count only between labels that also stand alone."""
    if _QUOTED_LIST.fullmatch(label):
        return True
    if _WHOLE.fullmatch(label):
        return False
    for separator, enough in ((r"\s*[|;]\s*", any), (r"\s*[,+&/]\s*", all), (" ", all)):
        parts = re.split(separator, label)
        if len(parts) > 1 and enough(part in labels for part in parts):
            return True
    return False
