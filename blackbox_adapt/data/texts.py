"""The text that describes each class to a zero-shot model."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

from ..errors import UsageError
from .labels import match_names
from .listing import clean, raise_problems, some
from .tables import Role, read_table

_CLASS = Role("class", ("label classname name category",))
_TEXT = Role("text", ("description prompt caption",))

#: A `class,text` file or a mapping of class to text; or a file or list that has only the classes.
Descriptions: TypeAlias = str | os.PathLike[str] | Mapping[Any, str] | Sequence[Any]


def class_texts(classes: Sequence[str], labels: Descriptions | None = None) -> list[str]:
    """One text a class: from a `class,text` file or a mapping, or else built from the names."""
    problems: list[str] = []
    if labels is None:
        texts = [_default_text(name) for name in classes]
    else:
        texts = _look_up(classes, *_read_rows(labels, problems), problems)

    owners: dict[str, list[str]] = {}
    for name, text in zip(classes, texts, strict=True):
        owners.setdefault(text, []).append(repr(name))
    problems += [
        f"the classes {some(names)} share the text {text!r}; give each its own in a class,text file"
        for text, names in owners.items()
        if text and len(names) > 1
    ]
    raise_problems(problems)
    return texts


def class_names(labels: Descriptions) -> list[str]:
    """The classes that `labels` describes, for a fit that has no labelled image."""
    problems: list[str] = []
    rows, where = _read_rows(labels, problems)
    if len(names := sorted({clean(name) for name, _ in rows} - {""})) < 2:
        problems.append(f"{where} must name at least two classes")
    raise_problems(problems)
    return names


def _read_rows(labels: object, problems: list[str]) -> tuple[list[tuple[str, str]], str]:
    """(class, text) pairs, and what to call their source."""
    if isinstance(labels, Mapping):
        return [(str(name), str(text or "")) for name, text in labels.items()], "labels"
    if isinstance(labels, list | tuple):
        return _with_default_texts(labels), "labels"
    if not isinstance(labels, str | os.PathLike):
        raise UsageError(
            f"labels is a CSV file, a list of classes or a mapping to texts, not {type(labels).__name__}"
        )
    table = read_table(Path(labels).expanduser(), [_CLASS, _TEXT])
    problems += table.problems
    if len(table.headings) == 1:
        return _with_default_texts(table.column(table.require(_CLASS))), str(table)
    cells = zip(*(table.column(table.require(role)) for role in (_CLASS, _TEXT)), strict=True)
    return [(str(name), str(text or "")) for name, text in cells], str(table)


def _with_default_texts(names: Sequence[Any]) -> list[tuple[str, str]]:
    return [(str(name), _default_text(clean(str(name)))) for name in names]


def _look_up(
    classes: Sequence[str], rows: list[tuple[str, str]], where: str, problems: list[str]
) -> list[str]:
    rows = [(clean(name), clean(text)) for name, text in rows]
    matches = match_names((name for name, _ in rows), classes)
    texts = [""] * len(classes)
    for name, text in rows:
        if name in matches and text:
            if texts[matches[name]] not in ("", text):
                problems.append(f"{where} gives the class {name!r} more than one text; keep one")
            texts[matches[name]] = text
    if missing := [repr(name) for name, text in zip(classes, texts, strict=True) if not text]:
        unknown = [repr(name) for name, _ in rows if name not in matches]
        hint = f"; it names {some(unknown)}, which the data does not have" if unknown else ""
        problems.append(f"{where} has no text for {some(missing, 20)}{hint}")
    return texts


def _default_text(name: str) -> str:
    if name.isdecimal():
        return f'a photo of the number: "{name}".'
    return f"a photo of a {_readable(name)}."


def _readable(name: str) -> str:
    """For example, "001.Black_footed_Albatross" -> "black footed albatross"; "PCBDefect" -> "PCB defect"."""
    words = re.sub(r"^\d+\.\s*(?=[^\W\d_]{3})", "", name).replace("_", " ")
    starts = [
        i
        for i in range(1, len(words))
        if words[i].isupper()
        and (words[i - 1].islower() or (words[i - 1].isupper() and words[i + 1 : i + 2].islower()))
    ]
    parts = " ".join(words[a:b] for a, b in pairwise([0, *starts, len(words)])).split()
    return " ".join(part if part.isupper() else part.lower() for part in parts) or name
