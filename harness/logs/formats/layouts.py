"""Values whose names stand elsewhere: in a heading above their row, or beside them in a box."""

import re
from collections.abc import Iterable, Iterator

from .. import names
from . import bars, phrases

_GAP = re.compile(r"\s{2,}|\t")
_HEADING = re.compile(r"\s*+(?:[^\W\d][^\s=,]*+\s++){2,}[^\W\d][^\s=,]*+\s*+")
_BOX_ROW = re.compile(r"\| (\s*+)([^|]+?)\s*+\|\s*+([^|]*?)\s*+\|\s*+")
_BOX_EDGE = re.compile(r"-{10,}\s*+")

Read = bars.Bar | phrases.Phrase


def read(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, Read]]:
    """Each bar, and the numbers of each other line. A box counts as its first line."""
    headings: dict[int, list[str]] = {}
    box = _Box()
    for number, line in lines:
        if line[0] in "|-" and box.takes(line, number):
            yield from box.closed()
            continue
        if bar := bars.parse(line):
            if bar.description.strip() and (row := _row(bar.description, headings)):
                bar = bar._replace(phrase=row)
            yield number, bar
            line = bar.rest
        if line and not line.isspace():
            yield number, _row(line, headings) or phrases.parse(line)


def _row(text: str, headings: dict[int, list[str]]) -> phrases.Phrase | None:
    """Also notes a heading, by the number of its columns."""
    if not text.startswith(" ") and ("  " not in text or ":" in text):
        return None
    cells = text.strip().removesuffix(":").split()
    if _HEADING.fullmatch(" ".join(cells)) and len(_GAP.findall(text.strip())) >= len(cells) / 2:
        headings[len(cells)] = cells
        return phrases.of_fields([])
    # A star after the row may mark the best so far.
    if len(cells) - 1 in headings and not any(map(str.isalnum, cells[-1])):
        cells.pop()
    if not (heading := headings.get(len(cells))):
        return None
    # The first cell may say whose row it is, as a class's name does.
    label = "" if phrases.is_number(cells[0]) else f"{cells[0]}/"
    fields = list(zip(heading, cells, strict=True))[bool(label) :]
    if not all(phrases.is_number(cell) for _, cell in fields):
        return None
    return phrases.of_fields(
        [(name if names.is_counter(name) else label + name, v) for name, v in fields]
    )


class _Box:
    """A table of names and values between two rules, as Stable-Baselines3 prints for each step."""

    def __init__(self) -> None:
        self._fields: list[tuple[str, str]] = []
        self._section, self._first, self._is_whole = "", 0, False

    def takes(self, line: str, number: int) -> bool:
        if _BOX_EDGE.fullmatch(line):
            self._is_whole, self._first = True, self._first if self._fields else number
            return True
        if not (self._first and (row := _BOX_ROW.fullmatch(line))):
            return False
        indent, name, value = row.groups()
        if value:
            self._fields.append(((self._section if indent else "") + name, value))
        else:
            self._section = name
        self._is_whole = False
        return True

    def closed(self) -> Iterator[tuple[int, Read]]:
        if self._is_whole and self._fields:
            yield self._first, phrases.of_fields(self._fields)
            self._fields, self._section = [], ""
