"""Console text, such as "step 10: loss 2.31, lr=3e-4" and Ignite's "2 | 939: total:14.4430".

A line that prints its step goes straight into the series. The others are kept with what stood
around them, and `loose.py` places them once the whole log shows which count is to be trusted.
"""

import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np

from .. import names
from ..log import CONSOLE, NO_EPOCH, Collector, Log, merged, optional, with_epoch_series
from . import bars, layouts, loose, phrases
from .counts import Drawings
from .rows import BarCounts, RowCollector
from .text import TORN, displayed_lines

_COUNTED_BY_BAR = "steps are those that the progress bar counted, and it shows only some"
_LAST_DRAWINGS = "of its Keras bars, only each epoch's last drawing was compared"
_KERAS_BAR = re.compile(r" *+(\d++)/(\d++) (?:\[[=>.]++\]|━++|(?=- \d++m?s ))")
_QUOTED_CODE = re.compile(rb'(?m)^(.{0,80}?)  File ".*", line \d.*(?:\n\1    .*)*')
_WITH_DECIMAL = re.compile(rb"(?m)^.*?\d\.\d")
# A log with more lines of numbers than this has more to tell than one of them.
_SHORT = 20


def read(data: bytes) -> Log | None:
    if b'  File "' in data:
        # The code that a crash quotes, as in "loss = 0.5 * error", is no value.
        data = _QUOTED_CODE.sub(lambda found: b"\n" * found[0].count(b"\n"), data)
    is_long = any(itertools.islice(_WITH_DECIMAL.finditer(data), _SHORT, None))
    lines = displayed_lines(data)
    del data  # It may be hundreds of megabytes.
    if log := read_lines(lines):
        log.is_long = is_long
    return log


def read_lines(lines: Iterable[tuple[int, str]]) -> Log | None:
    reader = _Reader()
    for number, found in layouts.read(reader.without_keras_bars(lines)):
        if isinstance(found, bars.Bar):
            reader.take_bar(found, number)
        else:
            reader.take(found, number)
    log = reader.finish()
    return log if any(not each.is_optional for each in log.series.values()) else None


class _Reader:
    def __init__(self) -> None:
        self.log = Log(format=CONSOLE, series={})
        self.printed, self.drawings = Collector(), Drawings()
        self.step: float | None = None
        self.epoch: float = NO_EPOCH
        #: How many lines have printed a step with values.
        self.stepped = 0
        self.rows, self.counts = RowCollector(), BarCounts()

    def without_keras_bars(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        for number, line in lines:
            if self.epoch == NO_EPOCH or not (keras := _KERAS_BAR.match(line)):
                yield number, line
            # The clock chooses the drawings before the last, which has the epoch's values.
            elif keras[1] == keras[2] and line[keras.end() :]:
                yield number, line[keras.end() :]
            elif _LAST_DRAWINGS not in self.log.notes:
                self.log.notes.append(_LAST_DRAWINGS)

    def take(self, phrase: phrases.Phrase, line: int) -> None:
        if phrase.torn:
            self.log.notes.append(TORN.format(line))
        if phrase.epoch is not None:
            self.epoch = phrase.epoch
            self.drawings.add_epoch(phrase.epoch, line)
        if not phrase.values:
            return
        if phrase.step is None or phrase.evaluates or phrase.announces:
            self.rows.add(phrase, line, self.counts.drawn, self.step, self.epoch)
            return
        if phrase.epoch is not None:
            self.printed.add("epoch", phrase.step, phrase.epoch, line, self.epoch)
        self.step, self.stepped = phrase.step, self.stepped + 1
        self.log.epoch_length = max(self.log.epoch_length, phrase.total)
        for name, value in phrase.values:
            self.printed.add(name, phrase.step, value, line, self.epoch)

    def take_bar(self, bar: bars.Bar, line: int) -> None:
        if bar.phrase.epoch is not None:
            self.epoch = bar.phrase.epoch
        self.drawings.add(bar, self.epoch, line)
        self.counts.add(bar, line)

    def finish(self) -> Log:
        log, printed = self.log, self.printed.series()
        placed = loose.place(self.rows.rows(), self.stepped, self.counts, log)
        drawn = self.drawings.series()
        if placed.by_printed_steps or log.places:
            log.drawn, drawn = drawn, {}
        elif drawn:
            log.notes.append(_COUNTED_BY_BAR)
            log.drawn, drawn = self.drawings.split(drawn)
        if not placed.by_printed_steps:
            printed = optional(printed)
            lines = np.frombuffer(self.drawings.lines, np.int64)
            log.epoch_length = self.counts.total_of(lines if len(lines) else placed.lines)
        own = merged(printed, placed.by_step)
        renamed = [f"printed {name}" if name in drawn else name for name in own]
        by_step = names.table_of([*zip(renamed, own.values(), strict=True), *drawn.items()])
        log.series = with_epoch_series(by_step, placed.by_epoch)
        return log
