"""From a table's cells to numbers, however a spreadsheet or a script spelled them."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..log import Floats, Ints, Mask, Unreadable

#: A pyarrow array of strings, or of floats if they needed no cleaning.
Cells = Any

_MISSING = r"(?i)^(|-+|–|—|n/?a|#n/a|<na>|none|null)$"  # noqa: RUF001
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_DECORATIONS = (
    (r"^(?:tensor|np\.float\d+|array)\(\[?([^,\])]*).*\)$", r"\1"),
    (r"^=?\"(.*)\"$|^'|^\[(.*)\]$", r"\1\2"),
    (r"\s*%$", ""),
    ("\u2212", "-"),
    (r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2"),
    ("[ '\u2019\u00a0\u202f](\\d{3})\\b", r"\1"),
    (r"(?i)^true$", "1"),
    (r"(?i)^false$", "0"),
)


def _surely_decimal(mark: str) -> re.Pattern[str]:
    """Matches "0,5" and "1.234,5", but not "1,234", whose mark may group thousands."""
    grouped = rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}$"
    other = ",.".replace(mark, "")
    return re.compile(rf"[-+]?(?!{grouped})[\d{other}]*[{mark}]\d+([eE][-+]?\d+)?%?$")


_POINT, _COMMA = _surely_decimal("."), _surely_decimal(",")


def decimal_mark(rows: Iterable[tuple[int, list[str]]], delimiter: str) -> str:
    """Judges by the first rows. A cell that later contradicts it is reported when it is read."""
    cells = [(line, cell.strip()) for line, row in rows for cell in row]
    if any(_COMMA.match(cell) for _, cell in cells):
        return ","
    if delimiter == "," or any(_POINT.match(cell) for _, cell in cells):
        return "."
    for line, cell in cells:
        if re.fullmatch(r"[-+]?\d+,\d{3}", cell):
            if delimiter == ";":
                return ","
            raise Unreadable(
                f"has {cell!r} in line {line}, where the comma may mark decimals or thousands. "
                "Save it with decimal points and without grouping."
            )
    return "."


def numbers(cells: Cells, mark: str) -> tuple[Floats, Mask, Ints]:
    """The values, which cells have one, and the rows of the cells that hold something else."""
    strange = np.empty(0, np.int64)
    if cells.type == pa.float64():
        return *_unpacked(cells), strange
    try:
        if mark == "," and pc.any(pc.match_substring(cells, ".")).as_py():
            raise pa.ArrowInvalid
        plain = pc.replace_substring(cells, ",", ".") if mark == "," else cells
        values = pc.cast(plain, pa.float64())
    except pa.ArrowInvalid:
        # A column of text holds few distinct cells, or is not worth cleaning.
        coded = pc.dictionary_encode(cells.combine_chunks())
        plain = _plain(coded.dictionary, mark)
        is_number = pc.match_substring_regex(plain, _NUMBER)
        values = pc.cast(pc.if_else(is_number, plain, None), pa.float64()).take(coded.indices)
        other = pc.invert(pc.or_(is_number, pc.match_substring_regex(plain, _MISSING)))
        strange = np.flatnonzero(other.take(coded.indices).fill_null(False).to_numpy(False))
    return *_unpacked(values), strange


def _plain(cells: Cells, mark: str) -> Cells:
    cells = pc.utf8_trim_whitespace(cells)
    for pattern, replacement in _DECORATIONS:
        if pc.any(pc.match_substring_regex(cells, pattern)).as_py():
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    group = "." if mark == "," else ","
    grouped = pc.match_substring_regex(
        cells, rf"^[-+]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{mark}]\d*)?$"
    )
    cells = pc.if_else(grouped, pc.replace_substring(cells, group, ""), cells)
    return pc.replace_substring(cells, mark, ".")


def _unpacked(column: Any) -> tuple[Floats, Mask]:
    """to_numpy() would import pandas, which takes as long as reading half a million rows."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    count, (validity, data) = len(column), column.buffers()
    values = np.frombuffer(data, np.float64, count)
    if not column.null_count:
        return values, np.ones(count, bool)
    bits = np.unpackbits(np.frombuffer(validity, np.uint8), count=count, bitorder="little")
    return np.where(bits, values, np.nan), bits.view(bool)
