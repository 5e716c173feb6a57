"""tqdm's progress bars, which are drawn many times for a step, or not at all."""

import functools
import re
from array import array
from typing import NamedTuple

from .. import names
from ..log import Collector, Series
from . import phrases

_METER = re.compile(
    r"(?<![\w.])(\d{1,12})(?:/(\d{1,12})|it) \[[\d:]++(?:<[\d:?]++)?, [^,\]]*+(?:, )?"
)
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
    meter = " [" in line and _METER.search(line)
    if not meter:
        return None
    postfix, closed, rest = line[meter.end() :].partition("]")
    description = _GAUGE.sub("", line[: meter.start()])
    phrase = _phrase(description, postfix) if closed else _phrase("", "")
    return Bar(int(meter[1]), int(meter[2] or 0), "?" in meter[0], description, phrase, rest)


@functools.lru_cache(maxsize=64)
def _phrase(description: str, postfix: str) -> phrases.Phrase:
    """Most drawings repeat the text of the one before."""
    phrase = phrases.parse(f"{description}, {postfix}")
    # The 0 of "Validation DataLoader 0" is no value.
    if phrase.announces or not (postfix or any(names.is_measure(n) for n, _ in phrase.values)):
        return phrase._replace(values=[])
    return phrase


class _Drawing(NamedTuple):
    epoch: float
    step: float
    line: int
    values: list[tuple[str, float]]


class Drawings:
    """Keeps the last drawing for each count."""

    def __init__(self) -> None:
        self.lines = array("q")
        self._kept = Collector()
        self._before: _Drawing | None = None
        self._latest: _Drawing | None = None
        self._opening: int | None = None
        self._values_lead = False

    def add(self, bar: Bar, epoch: float, line: int) -> None:
        phrase = bar.phrase
        if not self.lines:
            if phrase.values:
                # The loop sets a step's values first, and the bar counts the step after that.
                self._values_lead = phrase.step is None and bar.done == self._opening
            elif bar.opens:
                self._opening = bar.done
        # A bar that is reset for the next epoch still shows the last one's values.
        if phrase.values and (bar.done or self._values_lead or phrase.step is not None):
            step = bar.done if phrase.step is None else phrase.step
            if (latest := self._latest) and (latest.step != step or latest.epoch != epoch):
                self._keep(latest)
            self._latest = _Drawing(epoch, step, line, phrase.values)
            self.lines.append(line)

    def _keep(self, drawing: _Drawing) -> None:
        epoch, step, line, values = drawing
        if self._values_lead:
            before, self._before = self._before, drawing
            values = (
                before.values if before and before.epoch == epoch and before.step < step else []
            )
        for name, value in values:
            self._kept.add(name, step, value, line, epoch)

    def series(self) -> dict[str, Series]:
        """Once all are added."""
        if self._latest:
            self._keep(self._latest)
        return self._kept.series(sampled=True)
