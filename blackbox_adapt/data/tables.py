"""CSV files as spreadsheets save and open them."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from ..errors import DataError

MAX_TABLE_BYTES = 256 * 2**20
_HEADER_WITHIN = 50  # rows

Columns = Mapping[str, Sequence[str]]  # a column's name -> other headings that mean the same


def spreadsheet_safe(text: str) -> str:
    """`text`, behind an apostrophe if a spreadsheet would run it as a formula."""
    # Full-width signs start a formula too, in East Asian editions of Excel.
    formula = re.match(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]", text)
    return f"'{text}" if formula else text


def read_table(path: Path, columns: Columns, problems: list[str]) -> Iterator[tuple[int, list[str]]]:
    """The line number and the wanted cells of each row. Cells stay text, so `NA` and `007` survive."""
    text = _read_text(path)
    delimiter, header_line, header = _find_header(path, text, columns)
    positions = [_position(path, header, name, others) for name, others in columns.items()]
    width = max(i for i, heading in enumerate(header) if heading) + 1
    try:
        for line, row in _rows(text, delimiter):
            if line <= header_line or not any(row) or _is_header(row, header):
                continue
            if any(row[width:]):
                problems.append(
                    f"{path}, line {line}: more cells than the header has; "
                    f"put quotes around text that contains {delimiter!r}"
                )
            else:
                yield line, [row[i] if i < len(row) else "" for i in positions]
    except csv.Error as error:
        raise DataError(f"{path} is not valid CSV ({error}); look for a quote that is not closed") from None


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise DataError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 20} MiB for a CSV file")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from None
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        yield line, [cell.strip() for cell in row]
        line = reader.line_num + 1


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _is_header(row: list[str], header: list[str]) -> bool:
    """Files joined end to end repeat their header."""
    return all(_heading(cell) == name for cell, name in zip(row, header, strict=False)) and row[0] != ""


def _find_header(path: Path, text: str, columns: Columns) -> tuple[str, int, list[str]]:
    """The delimiter is whichever splits a row into the headings; rows above that one are a title."""
    found = []
    for delimiter in ",;\t|":
        for line, row in islice(_rows(text[: csv.field_size_limit()], delimiter), _HEADER_WITHIN):
            header = [_heading(cell) for cell in row]
            if all({name, *others} & set(header) for name, others in columns.items()):
                found.append((delimiter, line, header))
                break
    if not found:
        first = text.lstrip()[:60].partition("\n")[0]
        seen = f"it begins with {first!r}" if first else "it is empty"
        raise DataError(f"{path} needs a header row with the columns {','.join(columns)}; {seen}")
    return min(found, key=lambda candidate: (candidate[1], -len(candidate[2])))


def _position(path: Path, header: list[str], name: str, others: Sequence[str]) -> int:
    accepted = [name] if name in header else others
    positions = [i for i, heading in enumerate(header) if heading in accepted]
    if len(positions) > 1:
        rivals = " and ".join(repr(header[i]) for i in positions)
        raise DataError(f"{path}: the columns {rivals} could each be the {name}; name just one {name!r}")
    return positions[0]
