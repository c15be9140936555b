"""Which of a table's columns hold the images, the labels and the split."""

import re
from collections.abc import Sequence
from typing import Any

from ..errors import DataError
from .labels import NoLabels, fold, is_blank
from .listing import some
from .splits import TRAIN, VALIDATION, role_of
from .tables import Role, Table
from .tables.table import plain_heading

PATH = Role(
    "path",
    (
        "file filename filepath image imagefile imagename imagepath img",
        "filenames filepaths paths fname imagefilename imagefilepath imgname imgpath",
        "photo picture pixelvalues",
        "imageid imgid fileid photoid idcode",
        "id",
        "name",
    ),
)
LABEL = Role(
    "label",
    ("class classname category labels target", "labelname categoryname finelabel classid labelid categoryid"),
)
_SPLIT = Role("split", ())
_MAYBE_SPLIT = ("set", "subset", "dataset", "partition", "usage", "phase", "stage", "splits", "datasplit")
_FLAGS = {"istrain": (TRAIN, "test"), "istest": ("test", TRAIN), "isvalid": (VALIDATION, TRAIN)}
_FLAGS |= {"istraining": _FLAGS["istrain"], "isval": _FLAGS["isvalid"]}
_TRUTH = dict.fromkeys(map(fold, ["1", "true", "yes"]), True)
_TRUTH |= dict.fromkeys(map(fold, ["0", "false", "no", ""]), False)
_FURTHER_LABEL = re.compile(r"label[ _]?[2-9]", re.IGNORECASE)
ROBOFLOW_TABLE = "_classes.csv"


def image_column(table: Table) -> int:
    in_memory_alone = table.path is None and len(table.headings) == 1
    return 0 if in_memory_alone or _from_roboflow(table) else table.require(PATH)


def split_column(table: Table, images: int) -> tuple[int | None, list[str]]:
    """Its index and each row's split, or nothing if there is none."""
    if _from_roboflow(table):
        return None, []
    if (index := table.find(_SPLIT)) is not None:
        cells = _texts(table.column(index))
        if any(cells) and not any(map(role_of, set(cells))):
            values = some(map(repr, sorted(set(cells))))
            raise DataError(
                f"{table}: its split column holds {values}; write train or test there, or remove it"
            )
        return index, cells
    labels = LABEL.candidates(table.headings)
    for index, heading in enumerate(map(plain_heading, table.headings)):
        if index in (images, *labels) or not _is_plain(column := table.column(index)):
            continue
        marks = _FLAGS.get(f"is{heading}" if labels and heading in ("train", "test") else heading)
        if marks and (flags := _flags(column)) is not None:
            return index, [marks[not flag] for flag in flags]
        cells = _texts(column)
        roles = {role_of(cell) for cell in set(cells) - {""}}
        # Under another heading the values must leave no doubt: a status may be "valid".
        if (heading in _MAYBE_SPLIT and roles - {None}) or ({TRAIN} < roles and None not in roles):
            return index, cells
    return None, []


def label_cells(table: Table, taken: Sequence[int | None]) -> tuple[Sequence[Any], str | None]:
    """Each row's label, and the heading of a column that was taken only because there is no other."""
    if not _from_roboflow(table) and (index := table.find(LABEL)) is not None:
        further = [i for i, heading in enumerate(table.headings) if _FURTHER_LABEL.fullmatch(heading)]
        if not further or "confidence" in table.headings:  # `predict` ranks its guesses so
            return table.column(index), None
        rows = zip(*map(table.column, [index, *further]), strict=True)
        return [[cell for cell in row if not is_blank(cell)] for row in rows], None
    others = other_columns(table, taken)
    if len(others) > 1 or _from_roboflow(table):
        if (marked := _one_hot(table, others)) is not None:
            return marked, None
    elif others and is_categorical(cells := table.column(others[0])):
        heading = table.headings[others[0]]
        return [text.split() for text in _texts(cells)] if plain_heading(
            heading
        ) == "tags" else cells, heading
    raise NoLabels(
        f"{table} needs a column named 'label'; it has {table.describe_columns()}{_spoiler(table, others)}"
    )


def _spoiler(table: Table, columns: Sequence[int]) -> str:
    """For a table that nearly has a column for each class, the first cell that is in the way."""
    if any(any(_flags(table.column(index)[:20]) or ()) for index in columns):
        for index in columns:
            for row, cell in enumerate(table.column(index)):
                if _flags([cell]) is None:
                    return f". If those are classes, {cell!r:.40} ({table.place(row)}) must be 1 or 0"
    return ""


def other_columns(table: Table, taken: Sequence[int | None]) -> list[int]:
    """Without the row numbers that pandas and databases add."""
    numbering = () if _from_roboflow(table) else ("id", "index", "unnamed0", "indexlevel0")
    return [
        index
        for index, heading in enumerate(table.headings)
        if index not in taken and heading and plain_heading(heading) not in numbering
    ]


def is_categorical(cells: Sequence[Any]) -> bool:
    values = [text for text in _texts(cells) if text] if _is_plain(cells) else []
    return 2 <= len(set(values)) <= 0.75 * len(values)


def _one_hot(table: Table, columns: Sequence[int]) -> list[list[str]] | None:
    """A column for each class, with 1 in the rows of its images."""
    marked: list[list[str]] = []
    for index in columns:
        if (flags := _flags(table.column(index))) is None:
            return None
        marked = marked or [[] for _ in flags]
        if not (_from_roboflow(table) and table.headings[index] == "Unlabeled"):
            for labels, flag in zip(marked, flags, strict=True):
                labels.extend([table.headings[index]] * flag)
    return marked if any(marked) else None


def _flags(cells: Sequence[Any]) -> list[bool] | None:
    if not _is_plain(cells):
        return None
    texts, truth = _texts(cells), {}
    for text in set(texts):
        if fold(text) not in _TRUTH:
            return None
        truth[text] = _TRUTH[fold(text)]
    return [truth[text] for text in texts]


def _is_plain(cells: Sequence[Any]) -> bool:
    return all(isinstance(cell, str | int | float | None) for cell in cells)


def _texts(cells: Sequence[Any]) -> list[str]:
    return ["" if is_blank(cell) else str(cell).strip() for cell in cells]


def _from_roboflow(table: Table) -> bool:
    """Its headings are class names, whatever else they look like."""
    return (
        table.path is not None
        and table.path.name == ROBOFLOW_TABLE
        and "filename" in [plain_heading(heading) for heading in table.headings[:1]]
    )
