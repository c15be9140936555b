"""Parquet files, which may hold the images themselves, as Hugging Face's do."""

import json
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...errors import DataError
from ..listing import Deferred
from .table import Table

_BATCH = 32  # images read at a time


def read_parquet(path: Path) -> Table:
    """Images stay in the file until they are asked for."""
    with _open(path) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
    described = _features(schema)
    features = [described.get(name, {}) for name in schema.names]

    def column(index: int) -> Sequence[Any]:
        name, kind = schema.names[index], schema.types[index]
        if "binary" in str(kind):
            fetch = _Embedded(path.resolve(), name, path.stat().st_mtime_ns)
            return [Deferred(fetch, row) for row in range(rows)]
        try:
            with _open(path) as file:
                cells = file.read([name]).column(0).to_pylist()
        except (OSError, ValueError) as error:
            raise DataError(f"{path}: the column {name!r} cannot be read ({error})") from None
        if names := features[index].get("names"):  # -1 marks a withheld label
            return [names[cell] if cell in range(len(names)) else None for cell in cells]
        return cells

    declared = {
        role: [index for index, feature in enumerate(features) if feature.get("_type") == kind]
        for role, kind in {"path": "Image", "label": "ClassLabel"}.items()
    }
    declared["path"] = declared["path"] or [i for i, kind in enumerate(schema.types) if "binary" in str(kind)]
    return Table(path, schema.names, column, declared=declared)


def _open(path: Path) -> Any:
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise DataError(f"{path}: Parquet needs the parquet extra: pip install pyarrow") from None
    try:
        return ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    except (OSError, ValueError) as error:
        raise DataError(f"{path} is not a whole Parquet file ({error})") from None


def _features(schema: Any) -> dict[str, Any]:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}


@dataclass(frozen=True)
class _Embedded:
    """Holds nothing open, so that listed images can be sent to another process."""

    path: Path
    column: str
    modified: int

    def __call__(self, row: int) -> Any:
        cell = _cursor(self).read(row)
        if isinstance(cell, dict):
            cell = cell.get("bytes") or (cell.get("path") and self.path.parent / cell["path"])
        return cell or DataError("the row has no image")


class _Cursor:
    """Reads forwards, because a file's images can be far larger than the memory, even in one row group."""

    def __init__(self, source: _Embedded) -> None:
        self._file, self._column = _open(source.path), source.column
        self._lock = threading.Lock()
        self._batches: Iterator[Any] = iter(())
        self._batch: Sequence[Any] = ()
        self._start = self._group_end = 0

    def read(self, row: int) -> Any:
        with self._lock:
            if not self._start <= row < self._group_end:
                self._enter_group_of(row)
            while row >= self._start + len(self._batch):
                following = next(self._batches).column(0)
                self._start, self._batch = self._start + len(self._batch), following
            return self._batch[row - self._start].as_py()

    def _enter_group_of(self, row: int) -> None:
        group, self._group_end = -1, 0
        while self._group_end <= row:
            group, self._start = group + 1, self._group_end
            self._group_end += self._file.metadata.row_group(group).num_rows
        self._batches = self._file.iter_batches(_BATCH, [group], [self._column], use_threads=False)
        self._batch = ()


_cursor = lru_cache(maxsize=2)(_Cursor)
