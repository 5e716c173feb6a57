"""CSV, TSV, and tables drawn with bars or spaces."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from .. import names
from ..files import UNDECODABLE
from ..log import Log, Unreadable, joined
from . import cells, columns, headers
from .text import TORN, numbered_lines

#: How far down the header may be, and how many rows show the decimal mark.
_HEAD_LINES = 200
_PLAIN = re.compile(r"(?i)[-+\d.,e ]*|nan|-?inf")


class _Dialect(NamedTuple):
    delimiter: str
    decimal_mark: str
    has_quotes: bool


class _Section(NamedTuple):
    """A header and the rows below it. A restart that appends may write the header again."""

    header: list[str]
    first_line: int
    body: bytes | memoryview


def read(data: bytes) -> Log | None:
    head = _first_lines(data, 2 * _HEAD_LINES)
    found = headers.find(head[:_HEAD_LINES])
    if found and found[1] == headers.SPACES:
        data = _with_tabs(data)
        head = _first_lines(data, 2 * _HEAD_LINES)
        found = headers.find(head[:_HEAD_LINES])
    if not found or found[1] == headers.SPACES:
        return None
    index, delimiter, counter = found
    sample = [
        (n, headers.split(line, delimiter)) for n, line in enumerate(head[index + 1 :], index + 2)
    ]
    mark = cells.decimal_mark(sample, delimiter)
    log = Log(format="TSV" if delimiter == "\t" else "CSV", series={})
    log.other_lines += range(1, index + 1)
    start = sum(len(line.encode()) + 1 for line in head[:index])
    has_quotes = b'"' in data
    parts = []
    for section in _sections(data, start, index + 1, delimiter, counter, log):
        table = _parse(section, _Dialect(delimiter, mark, has_quotes), log)
        if has_quotes:
            _refuse_open_quote(section, table.num_rows)
        cut = section.body[-1:] != b"\n"
        parts.append(columns.series(table, section.header, section.first_line, mark, log, cut))
    log.series = joined(parts)
    return log


def _with_tabs(data: bytes) -> bytes:
    """One tab between cells, and none before the first, also in NumPy's header "# step loss"."""
    unindented = re.sub(r"(?m)^[^\S\n]*+(#?)[^\S\n]*+", r"\1", data.decode())
    return re.sub(r"[^\S\n]+", "\t", unindented).encode()


def _refuse_open_quote(section: _Section, rows: int) -> None:
    """Arrow takes all that follows it for one cell."""
    body = bytes(section.body)
    if body.count(b'"') % 2 and body.count(b"\n") > rows:
        line = section.first_line + rows - 1
        raise Unreadable(f"has a quote that never closes, in line {line} or after. Close it.")


def _first_lines(data: bytes, count: int) -> list[str]:
    return [line.decode().rstrip("\n") for line in itertools.islice(io.BytesIO(data), count)]


def _sections(
    data: bytes, start: int, line: int, delimiter: str, counter: str, log: Log
) -> Iterator[_Section]:
    body = _line_end(data, start)
    first = data[start:body].decode().rstrip("\n")
    header = headers.names_in(first, delimiter)
    searched, last_line, pieces = body, line, []
    while (found := _find(data, counter.encode(), searched)) >= 0:
        start, searched = data.rfind(b"\n", 0, found) + 1, _line_end(data, found)
        again = data[start:searched].decode().rstrip("\n")
        torn = again.strip() != first.strip() and again.endswith(first) and again[0] != delimiter
        following = headers.names_in(first if torn else again, delimiter)
        if counter not in following or len(following) < 2:
            continue
        pieces.append(data[body:start])
        last_line += 1 + pieces[-1].count(b"\n")
        body = searched
        if torn:
            log.notes.append(TORN.format(last_line))
        if following != header:
            yield _Section(header, line + 1, b"\n".join(pieces))
            header, line, pieces = following, last_line, []
    rest = memoryview(data)[body:]
    # An empty line stands for each header that only repeats the one before.
    yield _Section(header, line + 1, b"\n".join([*pieces, rest]) if pieces else rest)


def _find(data: bytes, word: bytes, start: int) -> int:
    """One letter is found ten times as fast as a word, and rows of numbers seldom hold it."""
    start = data.find(word[:1], start)
    return start if start < 0 else data.find(word, start)


def _line_end(data: bytes, at: int) -> int:
    return data.find(b"\n", at) + 1 or len(data)


def _parse(section: _Section, dialect: _Dialect, log: Log) -> pa.Table:
    """A row for every line. Columns are text, unless all that begin as plain numbers stay so."""
    as_text = [pa.string()] * len(section.header)
    for types in (_likely_types(section, dialect), as_text):
        with contextlib.suppress(pa.ArrowInvalid):
            return _arrow_table(section.body, types, dialect)
    even = _evened_out(section, dialect.delimiter, log)
    try:
        return _arrow_table(even.encode(), as_text, dialect._replace(has_quotes=True))
    except pa.ArrowInvalid:
        raise Unreadable(
            f"has a row too long for a table, after line {section.first_line}."
        ) from None


def _likely_types(section: _Section, dialect: _Dialect) -> list[pa.DataType]:
    lines = bytes(section.body[:8192]).decode(errors=UNDECODABLE).split("\n")[:-1]
    rows = [headers.split(line, dialect.delimiter) for line in lines[:20]]
    text = {index for row in rows for index, cell in enumerate(row) if not _PLAIN.fullmatch(cell)}
    groups, tag = names.qualifiers(section.header)
    return [
        pa.string() if index in text or name in (*groups, tag) else pa.float64()
        for index, name in enumerate(section.header)
    ]


def _arrow_table(body: bytes | memoryview, types: list[pa.DataType], dialect: _Dialect) -> pa.Table:
    # Arrow rounds every decimal correctly, and tells an empty cell from NaN.
    numbered = {str(index): each for index, each in enumerate(types)}
    return pyarrow.csv.read_csv(
        pa.py_buffer(body or b"\n"),
        pyarrow.csv.ReadOptions(column_names=[*numbered], use_threads=len(body) > 2**20),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            ignore_empty_lines=False,
            newlines_in_values=dialect.has_quotes,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=numbered,
            null_values=[""],
            strings_can_be_null=True,
            decimal_point=dialect.decimal_mark,
        ),
    )


def _evened_out(section: _Section, delimiter: str, log: Log) -> str:
    """The body with as many cells in each row as the header has."""
    width = len(section.header)
    column = section.header.index(names.first_named(names.COUNTER_NAMES, section.header) or "")
    even = io.StringIO()
    writer = csv.writer(even, delimiter=delimiter, lineterminator="\n")
    rows = (
        [] if line.startswith("#") else headers.split(line, delimiter)
        for _, line in numbered_lines(bytes(section.body).removesuffix(b"\n"))
    )
    before: list[str] = []
    for line, (row, after) in enumerate(
        itertools.pairwise(itertools.chain(rows, [[]])), section.first_line
    ):
        if any(cell.strip() for cell in row[width:]):
            if _goes_back(before[column : column + 1], after[column : column + 1]):
                log.notes.append(TORN.format(line))
            elif re.search(r"\d", row[column]):
                raise Unreadable(
                    f"has {len(row)} cells in line {line} and {width} in its header. Mend that "
                    f"line; a {delimiter!r} inside a cell needs quotes round the cell."
                )
            row = []
        writer.writerow((row + [""] * width)[:width])
        before = row
    return even.getvalue()


def _goes_back(before: list[str], after: list[str]) -> bool:
    try:
        return float(after[0]) <= float(before[0])
    except (IndexError, ValueError):
        return False
