"""What the readers of lines share."""

import re
from collections.abc import Callable, Iterator

from ..files import BYTE

TORN = "line {:,} was left out: a crash cut it off, and the restart went on in the same line"

_BLOCK = 1 << 16
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\a\x1b\n]*+\a?|[()].|.)|\x08")
#: An undecodable byte that is no letter of a name: damage, or a dash or a space in a code page.
_STRAY = re.compile(rf"{BYTE}(?<![A-Za-z]{BYTE})(?<!{BYTE}{BYTE})(?!{BYTE}| ?[:=])")


def numbered_lines(
    data: bytes, cleaned: Callable[[str], str] = str, first: int = 1
) -> Iterator[tuple[int, str]]:
    """Decodes a block at a time, since the whole text may take four times the bytes' memory."""
    start = 0
    while start <= len(data):
        end = data.find(b"\n", start + _BLOCK) % (len(data) + 1)
        lines = cleaned(data[start:end].decode()).split("\n")
        yield from enumerate(lines, first)
        start, first = end + 1, first + len(lines)


def displayed_lines(data: bytes, first: int = 1) -> Iterator[tuple[int, str]]:
    """Each thing that a terminal showed, without its colours, and also if it was drawn over."""
    for number, line in numbered_lines(data, _as_displayed, first):
        for shown in line.split("\r"):
            if shown and not shown.isspace():
                yield number, shown


def _as_displayed(text: str) -> str:
    text = _ESCAPES.sub("", text).replace("\u00a0", " ").replace("\u2212", "-")
    return _STRAY.sub(" ", text)


def is_remark(line: str) -> bool:
    """A comment, a code fence or a blank line."""
    return not line.strip() or line.lstrip().startswith(("#", "//", "/*", "```"))
