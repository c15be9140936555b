"""A prediction as a row of a table, and a row as a line of text."""

import csv
import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..adapter import Prediction
from ..data import spreadsheet_safe

Row = dict[str, Any]


@dataclass(frozen=True)
class Layout:
    """The `top_k` likeliest classes, and a mark on the answers that stood in for the provider's."""

    top_k: int = 1
    marks_fallback: bool = False

    @cached_property
    def columns(self) -> dict[str, type]:
        columns: dict[str, type] = {"path": str, "label": str, "confidence": float}
        for rank in range(2, self.top_k + 1):
            columns |= {f"label_{rank}": str, f"confidence_{rank}": float}
        return columns | ({"fallback": bool} if self.marks_fallback else {})

    def row(self, prediction: Prediction) -> Row:
        row = dict.fromkeys(self.columns)
        row |= {"path": prediction.name, "label": prediction.label, "confidence": prediction.confidence}
        for rank, (label, confidence) in enumerate(prediction.top(self.top_k)[1:], 2):
            row |= {f"label_{rank}": label, f"confidence_{rank}": confidence}
        return row | ({"fallback": prediction.fallback} if self.marks_fallback else {})


def csv_line(cells: Iterable[Any]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(_cell, cells))
    return line.getvalue()


def json_line(row: Row) -> str:
    return f"{json.dumps(row)}\n"


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return json.dumps(value)
    return f"{value:.4f}" if isinstance(value, float) else spreadsheet_safe(value or "")
