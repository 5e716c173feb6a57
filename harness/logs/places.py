"""Gives steps to lines that have none, by their order in the logs.

Lines with one epoch, such as Hugging Face's 0.17, are a group, and the groups are in order. A run
that resumes may begin within a group, so its first lines are looked for among the other run's.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import NoVerdict
from .log import Floats, Ints, Log, Places

# A run is looked for by so many of its first lines, since the very first may differ.
_SOUGHT = 8


def number_lines(logs: Sequence[Log]) -> Floats | None:
    """Rewrite the steps of the placed series. If they are no real steps, give each one's epoch."""
    placed = [log.places for log in logs if log.places]
    if not placed:
        return None
    epochs = None
    if all(map(_is_counted_by_bar, placed)):
        steps = [each.counts for each in placed]
    elif len(placed) < len(logs):
        own = next(log for log in logs if log.places)
        raise NoVerdict(
            f"{own.label} prints no step, so it can only be held against a log of its own kind. "
            "Log the step too; from Hugging Face's Trainer, give trainer_state.json"
        )
    else:
        steps, epochs = _by_order(placed)
    for log, numbers in zip((log for log in logs if log.places), steps, strict=True):
        for name, each in log.series.items():
            if each.is_placed:
                log.series[name] = replace(each, steps=numbers[each.steps])
    return epochs


def _is_counted_by_bar(places: Places) -> bool:
    """Not if the lines come in bursts, as from a buffer, or out of turn with the bar."""
    counts, epochs = np.diff(places.counts), np.diff(places.epochs)
    return bool(places.counts.all() and np.all((counts > 0) == (epochs >= 0)))


def _by_order(placed: Sequence[Places]) -> tuple[list[Ints], Floats | None]:
    sides = list(zip(placed, _turns(placed), strict=True))
    groups = np.unique(np.concatenate([places.epochs for places in placed]))
    width = 1 + max(turns.max() for _, turns in sides)
    keys = [np.searchsorted(groups, places.epochs) * width + turns for places, turns in sides]
    known = np.union1d(keys[0], keys[-1])
    epochs = groups[known // width]
    steps = _steps_by_total(max(each.total for each in placed), epochs)
    numbers = np.arange(1, len(known) + 1) if steps is None else steps
    return [numbers[np.searchsorted(known, own)] for own in keys], epochs if steps is None else None


def _turns(placed: Sequence[Places]) -> list[Ints]:
    """Each line's place in its group."""
    runs = [(side, rows) for side, each in enumerate(placed) for rows in _runs(each.epochs)]
    known: dict[float, list[int]] = {placed[side].epochs[rows.start]: [] for side, rows in runs}
    openings = np.array([*known])
    turns = [np.zeros(len(each.epochs), np.int64) for each in placed]
    # The run that begins first lays the groups out, and the others are fitted in.
    for side, rows in sorted(runs, key=lambda run: _start(placed[run[0]].epochs[run[1]])):
        epochs, own = placed[side].epochs[rows], turns[side][rows]
        own[:] = np.arange(len(epochs)) - np.searchsorted(epochs, epochs)
        for epoch in np.intersect1d(epochs, openings):
            group = slice(np.searchsorted(epochs, epoch), np.searchsorted(epochs, epoch, "right"))
            marks = placed[side].marks[rows][group].tolist()
            first = 0 if group.start else _offset(marks, known[epoch])
            known[epoch] += marks[len(known[epoch]) - first :]
            own[group] += first
    return turns


def _runs(epochs: Floats) -> list[slice]:
    """A restart that appends goes back to an earlier epoch."""
    falls = (np.flatnonzero(np.diff(epochs) < 0) + 1).tolist()
    return list(itertools.starmap(slice, itertools.pairwise([0, *falls, len(epochs)])))


def _start(epochs: Floats) -> tuple[float, int]:
    return epochs[0], -int(np.sum(epochs == epochs[0]))


def _offset(marks: list[int], known: list[int]) -> int:
    """Where the most lines agree, and without any such place, so that the two end together."""
    sought = dict(zip(marks[_SOUGHT - 1 :: -1], range(min(len(marks), _SOUGHT))[::-1], strict=True))
    fitting = (at - sought[mark] for at, mark in enumerate(known) if mark in sought)
    offsets = [max(len(known) - len(marks), 0), 0, *itertools.islice(fitting, 4 * _SOUGHT)]
    return max(
        (each for each in offsets if each >= 0),
        key=lambda each: sum(a == b for a, b in zip(marks, known[each:], strict=False)),
    )


def _steps_by_total(total: int, epochs: Floats) -> Ints | None:
    """A bar that has ended gives the number of steps, over which the lines are spread evenly."""
    first, last = epochs[[0, -1]]
    if not total or last <= first:
        return None
    per_epoch = total / np.ceil(last - 0.02)
    interval = round(per_epoch * (last - first) / (len(epochs) - 1))
    start = round(first * per_epoch / max(interval, 1)) or 1
    steps = (start + np.arange(len(epochs))) * interval
    fits = np.all(abs(steps / per_epoch - epochs) <= 0.011)
    return steps if interval and fits and total - steps[-1] < interval else None
