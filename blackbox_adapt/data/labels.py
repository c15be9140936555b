"""Labels as people and programs write them -> class names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction
from typing import Any

from ..errors import DataError
from .listing import Listing, clean, some
from .tables.formulas import pictured

SEVERAL = "has several labels, but an image must be of one class"
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,30})([.,][0-9]{1,30})?([eE][+-][0-9]{2})?")  # 007 is a name
_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!)")
_NO_NUMBER = re.compile(r"nan|-?inf|n/a|null|<na>", re.IGNORECASE)
_UNSEEN = re.compile(r"\x1b\[[0-9;]*m|[\u00ad\u200b\u200e\u200f\u2060\ufeff]|(?<=\w\w)[.,;]$")
_BARS = re.compile(r"\s*[|;]\s*")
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


def as_number(text: str) -> Fraction | None:
    return Fraction(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def fold(name: str) -> str:
    """A name without what a spreadsheet or a typist may change: case, width, a full stop, a number's form.

    A single letter stays as it is, because its form may be what is classified.
    """
    plain = unicodedata.normalize("NFKC", _UNSEEN.sub("", name))
    if (number := as_number(plain)) is not None:
        return f"={number}"
    return pictured(plain.casefold() if len(name) > 1 else name)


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
    spellings: dict[Fraction | None, list[str]] = {}
    for label in sorted(filter(_is_whole, {item.label for item in listing.items}), key=lambda x: (len(x), x)):
        spellings.setdefault(as_number(label), []).append(label)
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
    shared = Counter(part for label in examples for part in set(_BARS.split(label)))
    numbers = sum(as_number(label) is not None for label in examples)
    numeric = numbers > 1 and numbers + sum(map(bool, map(_NO_NUMBER.fullmatch, examples))) == len(examples)
    for label, name in examples.items():
        spellings.setdefault(fold(label), []).append(label)
        if _SPREADSHEET_ERROR.fullmatch(label) or (numeric and _NO_NUMBER.fullmatch(label)):
            listing.problems.append(
                f"{where}: {name} has {label!r} for a label; give it one, or leave it blank"
            )
        if _joins_labels(label, examples, shared):
            listing.problems.append(
                f"{where}: {name} {SEVERAL}; keep one of {label!r}, or name that class without a separator"
            )
    for labels in spellings.values():
        if len(labels) > 1 and not all(map(_is_whole, labels)):
            how = (
                "letter case" if len({label.casefold() for label in labels}) == 1 else "how they are written"
            )
            named = some(f"{label!r} ({examples[label]})" for label in labels)
            listing.problems.append(f"{where}: labels differ only in {how}: {named}; use one")


def _is_whole(label: str) -> bool:
    """A plus sign may be part of a grade, and 1,000 may be a thousand."""
    number = None if label.startswith("+") or label.endswith(",000") else as_number(label)
    return number is not None and number.denominator == 1


def _joins_labels(label: str, labels: Collection[str], shared: Counter[str]) -> bool:
    """Names have commas and spaces in them too, so those count only between labels that also stand alone."""
    if _QUOTED_LIST.fullmatch(label):
        return True
    if _is_whole(label):
        return False
    if len(parts := _BARS.split(label)) > 1 and any(shared[part] > 1 for part in parts):
        return True
    splits = (re.split(separator, label) for separator in (r"\s*[,+&/]\s*", " "))
    return any(len(parts) > 1 and all(part in labels for part in parts) for parts in splits)
