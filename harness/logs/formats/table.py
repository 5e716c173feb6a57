"""CSV, TSV, and tables drawn with bars or spaces."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from .. import names
from ..log import Log, Unreadable, joined
from . import cells, columns
from .text import TORN, numbered_lines

#: How far down the header may be, and how many rows show the decimal mark.
_HEAD_LINES = 200
_SPACES = " "
_COUNT = re.compile(r"\W*+\d[\d\W]*+([eE]\+?\d+)?")
_COUNTERS = (*names.STEP_NAMES, *names.EPOCH_NAMES)


class _Section(NamedTuple):
    """A header and the rows below it. A restart that appends may write the header again."""

    header: list[str]
    first_line: int
    body: str


def read(text: str) -> Log | None:
    head = list(itertools.islice(numbered_lines(text), _HEAD_LINES))
    found = _find_header([line for _, line in head])
    if not found:
        return None
    index, delimiter, counter = found
    if delimiter == _SPACES:
        text = re.sub(r"[ \t]+", "\t", re.sub(r"(?m)^[ \t]+", "", text))
        delimiter = "\t"
    sample = itertools.islice(numbered_lines(text), index + 1, index + _HEAD_LINES)
    mark = cells.decimal_mark(((n, _split(line, delimiter)) for n, line in sample), delimiter)
    log = Log(format="TSV" if delimiter == "\t" else "CSV", series={})
    start = sum(len(line) + 1 for _, line in itertools.islice(numbered_lines(text), index))
    parts = []
    for section in _sections(text, start, index + 1, delimiter, counter, log):
        table = _parse(section, delimiter, log)
        cut = not section.body.endswith("\n")
        parts.append(columns.series(table, section.header, section.first_line, mark, log, cut))
    log.series = joined(parts)
    return log


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == _SPACES:
        return line.split()
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _header(line: str, delimiter: str) -> list[str]:
    return [
        " ".join(name.split()) for name in _split(line.removeprefix("#").lstrip(" "), delimiter)
    ]


def _find_header(lines: list[str]) -> tuple[int, str, str] | None:
    """The index of the line, its delimiter, and its name for the step."""
    for (index, line), delimiter in itertools.product(enumerate(lines), ",\t;|" + _SPACES):
        header = _header(line, delimiter)
        counter = names.first_named(_COUNTERS, header)
        if counter and _heads_a_table(header, header.index(counter), lines[index + 1 :], delimiter):
            return index, delimiter, counter
    return None


def _heads_a_table(header: list[str], column: int, below: list[str], delimiter: str) -> bool:
    has_number = any(re.fullmatch(r"[-\d.]+[:,]?", name) for name in header)
    # "step,0,1,2" is a header. "epochs,3" is a setting, and "step 10 loss 2.3" a console's line.
    if len(header) < 2 or (has_number and (len(header) == 2 or delimiter not in ",;")):
        return False
    rows = [_split(line, delimiter) for line in below if re.search(r"\w", line)][:5]
    if delimiter == _SPACES:
        rows = [row for row in rows if len(row) == len(header)]
    elif not rows:
        return True
    return any(_COUNT.fullmatch(row[column]) for row in rows if column < len(row))


def _sections(
    text: str, start: int, line: int, delimiter: str, counter: str, log: Log
) -> Iterator[_Section]:
    body = _line_end(text, start)
    first = text[start:body].strip()
    header = _header(first if delimiter != "\t" else text[start:body].rstrip("\n"), delimiter)
    searched, last_line, pieces = body, line, []
    while (found := text.find(counter, searched)) >= 0:
        start, searched = text.rfind("\n", 0, found) + 1, _line_end(text, found)
        again = text[start:searched].rstrip("\n")
        torn = again.strip() != first and again.endswith(first) and again[:1] not in delimiter
        following = _header(first if torn else again, delimiter)
        if counter not in following or len(following) < 2:
            continue
        pieces.append(text[body:start])
        last_line += 1 + pieces[-1].count("\n")
        body = searched
        if torn:
            log.notes.append(TORN.format(last_line))
        if following != header:
            yield _Section(header, line + 1, "\n".join(pieces))
            header, line, pieces = following, last_line, []
    # An empty line stands for each header that only repeats the one before.
    yield _Section(header, line + 1, "\n".join([*pieces, text[body:]]))


def _line_end(text: str, at: int) -> int:
    return text.find("\n", at) + 1 or len(text)


def _parse(section: _Section, delimiter: str, log: Log) -> pa.Table:
    """Every cell as text, and a row for every line."""
    width = len(section.header)
    try:
        return _arrow_table(section.body, width, delimiter)
    except pa.ArrowInvalid:
        return _arrow_table(_evened_out(section, delimiter, log), width, delimiter)


def _arrow_table(body: str, width: int, delimiter: str) -> pa.Table:
    # Arrow rounds every decimal correctly. pandas' fast parser can be off in the last bit.
    numbered = [str(column) for column in range(width)]
    return pyarrow.csv.read_csv(
        pa.py_buffer(body.encode() or b"\n"),
        pyarrow.csv.ReadOptions(column_names=numbered, use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, ignore_empty_lines=False, newlines_in_values=True
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(numbered, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _evened_out(section: _Section, delimiter: str, log: Log) -> str:
    """The body with as many cells in each row as the header has."""
    width = len(section.header)
    column = section.header.index(names.first_named(_COUNTERS, section.header) or "")
    even = io.StringIO()
    writer = csv.writer(even, delimiter=delimiter, lineterminator="\n")
    rows = (
        [] if line.startswith("#") else _split(line, delimiter)
        for _, line in numbered_lines(section.body.removesuffix("\n"))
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
