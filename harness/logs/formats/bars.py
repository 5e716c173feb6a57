"""Progress bars, which are drawn many times for a step, or not at all."""

import functools
import re
from typing import NamedTuple

from .. import names
from . import phrases

_METER = re.compile(
    r"(?<![\w.])(\d{1,12})(?:/(\d{1,12})|it) \[[\d:]++(?:<[\d:?]++)?, [^,\]]*+(?:, )?"
)
#: A gauge that is a rule has the times and speeds after its count, without brackets.
_RULED = re.compile(r"(?<!\d)\d{1,3}% [━╸╺─]++ (\d{1,12})/(\d{1,12})(?: \d\S*+)*+")
_GAUGE = re.compile(r"(?<!\d)\d{1,3}%\|[^|]*+\| *+$")


class Bar(NamedTuple):
    done: int
    total: int
    #: Its first drawing, which knows no speed yet.
    opens: bool
    description: str
    phrase: phrases.Phrase
    #: What was printed after the bar, without a new line.
    rest: str


def parse(line: str) -> Bar | None:
    if meter := " [" in line and _METER.search(line):
        postfix, closed, rest = line[meter.end() :].partition("]")
    elif meter := "% " in line and _RULED.search(line):
        postfix, closed, rest = line[meter.end() :].strip(), "]", ""
    else:
        return None
    description = _without_gauge(line[: meter.start()])
    phrase = _phrase(description, postfix) if closed else _phrase("", "")
    return Bar(int(meter[1]), int(meter[2] or 0), "?" in meter[0], description, phrase, rest)


@functools.lru_cache(maxsize=64)
def _without_gauge(text: str) -> str:
    return _GAUGE.sub("", text)


@functools.lru_cache(maxsize=64)
def _phrase(description: str, postfix: str) -> phrases.Phrase:
    """Most drawings repeat the text of the one before."""
    phrase = phrases.parse(f"{description}, {postfix}")
    # The 0 of "Validation DataLoader 0" is no value.
    if phrase.announces or not (postfix or any(names.is_measure(n) for n, _ in phrase.values)):
        return phrase._replace(values=[])
    return phrase
