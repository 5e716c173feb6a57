"""Brings the series of two logs under the same names and on the same steps."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import NoVerdict
from . import names, places
from .log import EVENTS, MAX_STEP, NO_EPOCH, Floats, Ints, Log, Series
from .sides import Sides

#: Each becomes a series of its own.
_MOST_IN_A_STEP = 10_000


def unify_names(first: Log, second: Log) -> None:
    """Spells the second log's names as the first does, where that is not ambiguous."""
    unmatched = [name for name in first.series if name not in second.series]
    uses = Counter(map(names.key, [*unmatched, *second.series]))
    # A key is unambiguous if one name in each log has it.
    spelled = {names.key(name): name for name in unmatched if uses[names.key(name)] == 2}
    second.series = {
        name if name in first.series else spelled.get(names.key(name), name): series
        for name, series in second.series.items()
    }
    for name, series in first.series.items():
        if (other := second.series.get(name)) and other.by_epoch != series.by_epoch:
            first.series[name] = replace(series, by_epoch=True)
            second.series[name] = replace(other, by_epoch=True)


@dataclass(frozen=True)
class Axis:
    """How steps were numbered through, if the logs count them anew in each epoch."""

    epoch_length: int = 0
    first_epoch: int = 1
    first_step: int = 1
    #: Where the logs have no steps, and their lines were counted: each one's epoch, or 0.
    epochs: Floats | None = None

    def describe(self, step: int) -> str:
        if self.epochs is not None:
            epoch = self.epochs[step - 1] if 0 < step <= len(self.epochs) else 0
            return f"logged line {step}" + (f" (epoch {epoch:g})" if epoch else "")
        if not self.epoch_length:
            return f"step {step}"
        epochs, within = divmod(step - self.first_step, self.epoch_length)
        return f"step {step} (epoch {epochs + self.first_epoch}, step {within + self.first_step})"


def clock_of(log: Log) -> Series:
    """The training's own series. A time is no such, since a validation logs one too."""
    ranked = {n: (not names.why_set_aside(n, ()), len(each)) for n, each in log.series.items()}
    return log.series[max(ranked, key=ranked.__getitem__)]


def follow_the_training(logs: Sequence[Log]) -> None:
    """A validation that logs its own count, of batches or epochs, gets the training's step."""
    clocks = [clock_of(log) for log in logs]
    strays = {
        name
        for log, clock in zip(logs, clocks, strict=True)
        for name, each in log.series.items()
        if log.format != EVENTS and len(each) < len(clock) and _counts_otherwise(each, clock)
    }
    for log, clock in zip(logs, clocks, strict=True):
        for name in strays & log.series.keys() if log.format != EVENTS else ():
            before = np.searchsorted(clock.lines, (own := log.series[name]).lines, "right") - 1
            moved = replace(own, steps=clock.steps[before], epochs=clock.epochs[before])
            log.series[name] = moved[before >= 0] if before[-1] >= 0 else own


def _counts_otherwise(series: Series, clock: Series) -> bool:
    """Whether most of its steps lie outside those of the training's lines on either side."""
    if series.by_epoch or clock.by_epoch or series.is_optional or clock.sampled:
        return False
    after = np.searchsorted(clock.lines, series.lines, "right")
    is_inside = (after > 0) & (after < len(clock))
    steps, after = series.steps[is_inside], after[is_inside]
    low, high = clock.steps[after - 1], clock.steps[after]
    fits = ((low <= steps) & ((steps <= high) | (high <= low))) | (steps == high)
    return bool(len(steps)) and fits.mean() < 0.5 and bool(np.all(np.diff(clock.lines) >= 0))


def add_openings(logs: Sequence[Log]) -> None:
    """Results from before the first step are compared if both runs begin at the same one."""
    clocks = [clock_of(log) for log in logs]
    is_common = len(logs) > 1 and len({(c.steps[0], c.epochs[0]) for c in clocks}) == 1
    for log, clock in zip(logs, clocks, strict=True):
        for name, each in log.opening.items():
            name = f"{name} in 'before the first step'"
            if is_common:
                # Backwards, since one log may lack the earliest.
                log.series[name] = replace(each[::-1], steps=each.steps + clock.steps[0])
            else:
                log.unread[name] = "no step"


def number_through(logs: Sequence[Log]) -> Axis:
    if (epochs := places.number_lines(logs)) is not None:
        return Axis(epochs=epochs)
    follow_the_training(logs)
    stepped = [each for log in logs for each in log.series.values() if not each.by_epoch]
    if not any(_counts_within_epochs(each) for each in stepped if not each.is_optional):
        return Axis()
    first_step = min(1, *(int(each.steps.min()) for each in stepped))
    first_epoch = 0 if any((each.epochs == 0).any() for each in stepped) else 1
    length = max(int(each.steps.max()) for each in stepped) + 1 - first_step
    length = max(1, length, *(log.epoch_length for log in logs))
    if length * max(int(np.abs(each.epochs).max()) for each in stepped) > MAX_STEP:
        raise NoVerdict("the steps start anew in each epoch, and are too large to number through")
    for log in logs:
        for name, series in log.series.items():
            if not series.by_epoch:
                before = np.maximum(series.epochs - first_epoch, 0)
                log.series[name] = replace(series, steps=series.steps + before * length)
    return Axis(length, first_epoch, first_step)


def _counts_within_epochs(series: Series) -> bool:
    """After a restart the step falls too, but the epoch does not rise with it."""
    turns = np.flatnonzero(
        (series.epochs[1:] > series.epochs[:-1]) & (series.epochs[:-1] != NO_EPOCH)
    )
    before, after = series.steps[turns], series.steps[turns + 1]
    return bool((after < before).any() or (len(turns) > 1 and (after == before).all()))


def split_habitual_doubles(sides: Sides) -> None:
    """A script may write one name twice in a step. The second value is a series of its own."""
    logs = sides.logs
    for name in dict.fromkeys(name for log in logs for name in log.series):
        holders = [log for log in logs if name in log.series]
        doubled = [_doubled_steps(log.series[name]) for log in holders]
        if names.is_counter(name) and any(map(len, doubled)):
            for log in holders:
                log.series[name] = log.series[name][_turns(log.series[name].steps) == 0]
            continue
        is_optional = any(log.series[name].is_optional for log in holders)
        if not (sides.is_habit(doubled) or (is_optional and any(map(len, doubled)))):
            continue
        if len(holders) == len(logs):
            _undo_races(sides, name)
        for log in holders:
            series = log.series[name]
            turn = _turns(series.steps)
            if turn.max() >= _MOST_IN_A_STEP:
                raise NoVerdict(
                    f"{log.label} has over {_MOST_IN_A_STEP:,} values of {names.listed([name])} "
                    f"at step {series.steps[turn.argmax()]}. Log a step that counts them."
                )
            order = np.argsort(turn, kind="stable")
            opening, *later = np.split(order, np.cumsum(np.bincount(turn))[:-1])
            log.series[name] = series[opening]
            more = [(f"{name} ({count})", series[rows]) for count, rows in enumerate(later, 2)]
            log.series = names.table_of([*log.series.items(), *more])


def _undo_races(sides: Sides, name: str) -> None:
    """Ranks that do not name themselves write a step's values in any order."""
    logs = sides.logs
    written = [log.series[name] for log in logs]
    by_size = [
        each[np.lexsort((each.values, np.cumsum(_turns(each.steps) == 0)))] for each in written
    ]
    if _agreeing_openers(sides, by_size) > _agreeing_openers(sides, written):
        for log, series in zip(logs, by_size, strict=True):
            log.series[name] = series
        logs[-1].notes.append(
            f"a step's values of {names.listed([name])} come in another order, and count by size"
        )


def _agreeing_openers(sides: Sides, each: Sequence[Series]) -> int:
    """At how many steps the value that comes first is the same."""
    openers = [series[_turns(series.steps) == 0] for series in each]
    first, second = sides.pair(openers)
    return int((first.values == second.values).sum())


def _doubled_steps(series: Series) -> Ints:
    return np.unique(series.steps[1:][series.steps[1:] == series.steps[:-1]])


def _turns(steps: Ints) -> Ints:
    """How many values just before each one have the same step."""
    index = np.arange(len(steps))
    opens = np.concatenate([[True], steps[1:] != steps[:-1]])
    return np.asarray(index - np.maximum.accumulate(np.where(opens, index, 0)))
