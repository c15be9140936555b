"""Files of rows that are added to as the rows come, and that a kill leaves fit to be continued."""

from __future__ import annotations

import csv
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from ..core.paths import staging
from ..data import spreadsheet_safe
from ..errors import UsageError
from .rows import Layout, Row, csv_line, json_line

#: The rows that a Parquet file is read and written in.
_ROW_GROUP = 65_536
#: A Parquet file is rewritten when it would double, so that all its rewrites cost as much as two.
_FIRST_REWRITE = 64
#: An editor may leave out the last line's end, but then that line still ends as a row does.
_WHOLE_LINE = re.compile(rb"[\r\n]|(,\d\.\d{4}|,true|,false|[\dle]\})$")


class Output(ABC):
    """`workspace` is a folder for whatever else the format needs."""

    def __init__(self, path: Path, layout: Layout, workspace: Path) -> None:
        self.path, self._layout, self._workspace = path, layout, workspace

    def spelling(self, name: str) -> str:
        """An image's name as the file holds it."""
        return name

    @abstractmethod
    def names(self) -> Iterator[str]:
        """The `path` of each row so far. It changes nothing, and raises ValueError for another file."""

    @abstractmethod
    def appending(self) -> AbstractContextManager[Callable[[Row], object]]:
        """Gives the function that adds a row. A row outlives the process once that has returned."""


class CsvOutput(Output):
    def spelling(self, name: str) -> str:
        return spreadsheet_safe(name)

    def names(self) -> Iterator[str]:
        columns = list(self._layout.columns)
        rows = csv.reader(_text_lines(self.path))
        try:
            if next(rows, columns) != columns:
                raise ValueError(f"its first line is not {','.join(columns)}")
            for row in filter(any, rows):
                if len(row) != len(columns):
                    raise ValueError(f"line {rows.line_num} has {len(row)} cells, not {len(columns)}")
                yield row[0]
        except csv.Error as error:
            raise ValueError(f"line {rows.line_num}: {error}") from None

    @contextmanager
    def appending(self) -> Iterator[Callable[[Row], object]]:
        with _adding_lines(self.path, header=csv_line(self._layout.columns)) as add:
            yield lambda row: add(csv_line(row.values()))


class JsonLinesOutput(Output):
    def names(self) -> Iterator[str]:
        return (row["path"] for row in _json_rows(self.path))

    @contextmanager
    def appending(self) -> Iterator[Callable[[Row], object]]:
        with _adding_lines(self.path) as add:
            yield lambda row: add(json_line(row))


class ParquetOutput(Output):
    """Parquet cannot be added to. New rows wait in a journal, and the file is replaced whole."""

    def __init__(self, path: Path, layout: Layout, workspace: Path) -> None:
        if not find_spec("pyarrow"):
            raise UsageError("Parquet needs the `parquet` extra: run `pip install pyarrow`.")
        import pyarrow
        import pyarrow.parquet

        super().__init__(path, layout, workspace)
        self._arrow, self._parquet = pyarrow, pyarrow.parquet
        types = {str: pyarrow.string(), float: pyarrow.float64(), bool: pyarrow.bool_()}
        self._schema = pyarrow.schema({name: types[kind] for name, kind in layout.columns.items()})

    def spelling(self, name: str) -> str:
        # A file's name need not be Unicode, and Parquet's text must be.
        return name.encode(errors="backslashreplace").decode()

    def names(self) -> Iterator[str]:
        for table in self._tables():
            yield from table["path"].to_pylist()

    @contextmanager
    def appending(self) -> Iterator[Callable[[Row], object]]:
        stored, waiting = self._rewrite(), 0

        def add(row: Row) -> None:
            nonlocal stored, waiting
            with self._journal(stored).open("a", encoding="ascii") as journal:
                journal.write(json_line(row | {"path": self.spelling(row["path"])}))
            if (waiting := waiting + 1) >= max(stored, _FIRST_REWRITE):
                stored, waiting = self._rewrite(), 0

        try:
            yield add
        finally:
            self._rewrite()

    def _journal(self, stored: int) -> Path:
        """Named after the file's length, so that a rewrite and the journal's end are one step."""
        return self._workspace / f"after-{stored}.jsonl"

    def _tables(self) -> Iterator[Any]:
        """The file's rows and then the journal's."""
        if not has_content(self.path):
            return
        with self._parquet.ParquetFile(self.path) as file:
            if file.schema_arrow.names != self._schema.names:
                raise ValueError(f"its columns are not {', '.join(self._schema.names)}")
            yield from (batch.cast(self._schema) for batch in file.iter_batches(_ROW_GROUP))
            rows = _json_rows(self._journal(file.metadata.num_rows))
        while group := list(islice(rows, _ROW_GROUP)):
            yield self._arrow.RecordBatch.from_pylist(group, self._schema)

    def _rewrite(self) -> int:
        stored = 0
        with staging(self._workspace) as folder:
            with self._parquet.ParquetWriter(folder / "rows", self._schema) as writer:
                for table in self._tables():
                    writer.write(table)
                    stored += len(table)
            with (folder / "rows").open("r+b") as file:
                os.fsync(file.fileno())
            (folder / "rows").replace(self.path)
        for journal in self._workspace.glob("after-*.jsonl"):
            journal.unlink()
        return stored


def output_for(path: Path) -> type[Output]:
    kinds: dict[str, type[Output]] = {".csv": CsvOutput, ".jsonl": JsonLinesOutput, ".parquet": ParquetOutput}
    if path.is_dir() or path.suffix.lower() not in kinds:
        raise UsageError("--out must name a file that ends in .csv, .jsonl or .parquet.")
    return kinds[path.suffix.lower()]


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _whole_lines(path: Path) -> Iterator[bytes]:
    """Less a last line that a full disk or a power cut has cut short."""
    if path.exists():
        with path.open("rb") as file:
            yield from filter(_WHOLE_LINE.search, file)


def _text_lines(path: Path) -> Iterator[str]:
    try:
        yield from (line.decode("utf-8-sig") for line in _whole_lines(path))
    except UnicodeDecodeError:
        raise ValueError("it has been saved in another encoding than UTF-8") from None


def _json_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(_text_lines(path), 1):
        try:
            if line.strip():
                yield {"path": (row := json.loads(line))["path"]} | row
        except (ValueError, TypeError, KeyError):
            raise ValueError(f"line {number} is not a JSON object with a path") from None


@contextmanager
def _adding_lines(path: Path, header: str = "") -> Iterator[Callable[[str], None]]:
    with path.open("ab") as file:

        def add(line: str) -> None:
            file.write(line.encode())
            file.flush()

        length, last = 0, b""
        for last in _whole_lines(path):
            length += len(last)
        file.truncate(length)
        if not last.endswith(b"\n"):
            add("\n" if last else header)
        yield add
