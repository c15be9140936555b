"""CSV as spreadsheets save it, and JSON Lines."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ...errors import DataError
from .formulas import from_spreadsheet
from .table import NoHeader, Role, Table, from_records, plain_heading

MAX_TABLE_BYTES = 256 * 2**20
_HEADER_WITHIN = 50  # rows
# UTF-32's little-endian mark begins with UTF-16's.
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BETWEEN_RECORDS = re.compile(r"[\s\ufeff]*")


def read_csv(path: Path, roles: Sequence[Role]) -> Table:
    """Cells stay text, so `NA` and `007` survive. The header has the first of `roles`, and maybe others."""
    text = _read_text(path)
    if "\0" in text[:4]:
        raise DataError(f'{path} is not text, or is UTF-16 with no byte-order mark; save it as "CSV UTF-8"')
    delimiter, header_line, header = _find_header(path, text, roles)
    plain = [plain_heading(heading) for heading in header]
    width = max(index for index, heading in enumerate(header) if heading) + 1
    rows, lines, problems = [], [], []
    try:
        for line, row in _rows(text, delimiter):
            if line <= header_line or not any(row) or _repeats(row, plain):
                continue
            if any(row[width:]):
                problems.append(
                    f"{path}, line {line}: more cells than the header has; "
                    f"put quotes around text that contains {delimiter!r}"
                )
            else:
                rows.append(row)
                lines.append(line)
    except csv.Error as error:
        raise DataError(f"{path} is not valid CSV ({error}); look for a quote that is not closed") from None

    def column(index: int) -> list[str]:
        return [from_spreadsheet(row[index]) if index < len(row) else "" for row in rows]

    return Table(path, header[:width], column, lines, problems)


def read_json(path: Path) -> Table:
    """One object after another, or a list of them."""
    text, decoder = _read_text(path), json.JSONDecoder()
    records, lines = [], []
    start, end, line = 0, 0, 1
    while (following := _BETWEEN_RECORDS.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        start, line = following, line + text.count("\n", start, following)
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path} is not valid JSON: {error}") from None
        found = value if isinstance(value, list) else [value]
        if not all(isinstance(record, dict) for record in found):
            raise NoHeader(f'{path}, line {line}: expected an object such as {{"path": ..., "label": ...}}')
        records += found
        lines.append(line)
    table = from_records(records, path)
    table.lines = lines if len(lines) == len(records) else None
    return table


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise DataError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 20} MiB for a text table")
    content = path.read_bytes()
    encoding = next((name for mark, name in _ENCODINGS.items() if content.startswith(mark)), "utf-8-sig")
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeDecodeError:
        name = encoding.removesuffix("-sig").upper()
        raise DataError(f'{path} is not {name} text; save it as UTF-8 ("CSV UTF-8" in Excel)') from None


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        yield line, [cell.strip() for cell in row]
        line = reader.line_num + 1


def _repeats(row: list[str], header: list[str]) -> bool:
    """Files joined end to end repeat their header."""
    return all(plain_heading(cell) == name for cell, name in zip(row, header, strict=False)) and row[0] != ""


def _find_header(path: Path, text: str, roles: Sequence[Role]) -> tuple[str, int, list[str]]:
    """The delimiter is whichever splits a row into the headings; rows above that one are a title."""
    found = [
        (delimiter, line, row)
        for delimiter in ",;\t|"
        for line, row in islice(_rows(text[: csv.field_size_limit()], delimiter), _HEADER_WITHIN)
        if roles[0].candidates(row)
    ]
    if not found:
        first = text.lstrip()[:60].partition("\n")[0]
        seen = f"it begins with {first!r}" if first else "it is empty"
        raise NoHeader(
            f"{path} needs a header row with the columns {','.join(r.name for r in roles)}; {seen}"
        )

    def rank(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, line, row = candidate
        return sum(not role.candidates(row) for role in roles), line, -len(row)

    return min(found, key=rank)
