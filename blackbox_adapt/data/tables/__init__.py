"""CSV, JSON Lines and Parquet files, and data frames -> one kind of table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...errors import DataError
from .parquet import read_parquet
from .table import NoHeader, Role, Table, from_records
from .text import read_csv, read_json

__all__ = ["TABLE_SUFFIXES", "NoHeader", "Role", "Table", "as_table", "is_frame", "read_table"]

_JSON = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *_JSON, *_WORKBOOKS)


def read_table(path: Path, roles: Sequence[Role]) -> Table:
    """`roles` tell a CSV file's header from any title above it."""
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        raise DataError(f'{path} is a workbook; save its sheet as "CSV UTF-8"')
    try:
        if suffix == ".parquet":
            return read_parquet(path)
        return read_json(path) if suffix in _JSON else read_csv(path, roles)
    except OSError as error:
        raise DataError(f"{path}: {error.strerror or error}") from None


def is_frame(value: Any) -> bool:
    """A table of pandas, Polars or Arrow, none of which is imported to find out."""
    return hasattr(type(value), "columns") and hasattr(type(value), "shape")


def as_table(data: Any) -> Table | None:
    """A data frame or a list of records as a table; None for anything else."""
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        return from_records(data)
    if not is_frame(data):
        return None
    names = list(getattr(data, "column_names", data.columns))

    def column(index: int) -> list[Any]:
        if hasattr(data, "iloc"):  # pandas has several values for an empty cell
            cells = data.iloc[:, index]
            return [None if empty else cell for cell, empty in zip(cells, cells.isna(), strict=True)]
        cells = data[names[index]]
        return cells.to_pylist() if hasattr(cells, "to_pylist") else cells.to_list()

    return Table(None, [str(name) for name in names], column)
