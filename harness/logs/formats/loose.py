"""Places the lines that print no step, by the surest count that their log has.

That is a printed step, else an epoch, else a progress bar. Without any, or where lines carry only a
fraction of an epoch, their own order is all there is, and `places.py` aligns two logs by that.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from .. import names
from ..log import NO_EPOCH, Floats, Ints, Log, Mask, Places, Series, are_steps, merged
from .rows import BarCounts, Indexes, Rows, Shape

# Fewer lines of one shape make no series.
_TELLING_LINES = 3
# A line with more numbers lists the settings.
_MOST_RESULTS = 40


@dataclass
class Placed:
    #: Of the rows with results.
    lines: Ints
    by_printed_steps: bool = False
    by_step: dict[str, Series] = field(default_factory=dict)
    by_epoch: dict[str, Series] = field(default_factory=dict)


def place(rows: Rows, stepped: int, counts: BarCounts, log: Log) -> Placed:
    """`stepped` lines have printed a step. Sets `log.places` if only order places the rows."""
    results = rows.where(lambda shape: shape.has_result)
    found = Placed(rows.lines[results])
    total = counts.total_of(found.lines)
    # The Trainer writes the epoch 2.0 as "2".
    between = {each.names[0] for each in rows.shapes if each.has_result and each.is_between_epochs}
    dated = results & rows.where(lambda each: each.names[0] in between) & ~np.isnan(rows.own_epoch)
    counted = results & ~np.isnan(rows.own_step)
    steps, counter = rows.step, None
    if (main := _commonest(rows, dated)).any() and 2 * main.sum() >= stepped:
        steps = _by_order(rows, main, counts, total, log)
    # A single line with a step may be a library's greeting.
    elif stepped > 1 or (stepped and results.sum() < _TELLING_LINES):
        found.by_printed_steps = True
    # What looks like an evaluation's batches may count the whole log, as in "[Valid | 4/9]".
    elif 2 * counted.sum() > results.sum() and _rises(rows.own_step[_commonest(rows, counted)]):
        steps = _latest(rows.own_step)
    elif (rows.epoch != NO_EPOCH).any():
        steps = np.where(counts.is_finished(rows), np.nan, counts.at(rows, total))
    elif counter := _own_counter(rows):
        has_it = rows.where(lambda shape: shape.names[0] == counter)
        rows = replace(rows, own_step=np.where(has_it, rows.values[rows.starts], np.nan))
        steps = _latest(np.where(are_steps(rows.own_step), rows.own_step, np.nan))
    elif total and not counts.has_laps(total):
        steps = counts.at(rows, total)
    elif (main := _commonest(rows, results)).sum() >= _TELLING_LINES:
        steps = _by_order(rows, main, counts, 0, log)
    _collect(rows, steps, counter, found, log)
    return found


def _commonest(rows: Rows, chosen: Mask) -> Mask:
    """The rows that begin as most do. A value such as the gradients' norm may come and go."""
    starts = Counter[str]()
    for shape, count in rows.shapes_of(chosen).items():
        starts[shape.names[0]] += count
    start = max(
        starts,
        key=lambda each: (not names.suggests(names.EVALUATION, each), starts[each]),
        default="",
    )
    return chosen & rows.where(lambda shape: shape.names[0] == start)


def _latest(counts: Floats) -> Floats:
    known = ~np.isnan(counts)
    return np.asarray(np.append(np.nan, counts[known])[np.cumsum(known)])


def _rises(counts: Floats) -> bool:
    """But for a few restarts."""
    return bool(8 * np.sum(counts[1:] <= counts[:-1]) < len(counts))


def _by_order(rows: Rows, main: Mask, counts: BarCounts, total: int, log: Log) -> Floats:
    """Each row goes with the latest of the main ones, which are numbered from 0."""
    _, cell = rows.cells()
    is_measure = np.array([names.is_measure(n) for each in rows.shapes for n in each.names])
    bits = rows.values.view(np.int64) * is_measure[cell]
    log.places = Places(
        np.nan_to_num(rows.own_epoch[main]),
        np.add.reduceat(bits, rows.starts)[main],
        np.nan_to_num(counts.at(rows, total)[main]).astype(np.int64),
        total if counts.has_ended(total) else 0,
    )
    return _latest(np.where(main, np.cumsum(main) - 1, np.nan))


def _own_counter(rows: Rows) -> str | None:
    """The name of a whole number that opens most lines and rises, as the `s` of "s:9 trl:2.5"."""
    main = _commonest(rows, rows.where(lambda shape: len(shape.names) > 1))
    if main.sum() < _TELLING_LINES:
        return None
    name, values = rows.shapes[rows.shape[main][0]].names[0], rows.values[rows.starts[main]]
    is_count = are_steps(values).all() and _rises(values[np.diff(values, prepend=np.nan) != 0])
    is_other = names.is_measure(name) or names.why_set_aside(name, ())
    return name if is_count and not is_other else None


def _collect(rows: Rows, steps: Floats, counter: str | None, found: Placed, log: Log) -> None:
    by_order = log.places is not None
    has_epoch = are_steps(rows.own_epoch) & (not by_order)
    is_result = rows.where(lambda shape: shape.has_result)
    has_count = ~np.isnan(rows.own_step) & rows.where(lambda shape: not shape.announces)
    is_certain = is_result | has_epoch | has_count
    if found.by_printed_steps:
        steps = np.where(has_epoch & rows.where(lambda shape: not shape.evaluates), np.nan, steps)
    has_step, in_epoch = ~np.isnan(steps), rows.epoch != NO_EPOCH
    by_epoch = ~has_step & in_epoch & are_steps(rows.epoch) & (not by_order)
    counts = np.where(has_step, steps, np.where(by_epoch, rows.epoch, 0)).astype(np.int64)
    epochs = np.where(has_step & (not by_order), rows.epoch, NO_EPOCH).astype(np.int64)
    row, cell = rows.cells()

    def series(chosen: Mask, *, is_named: bool, **traits: bool) -> dict[str, Series]:
        """The values of these rows, by name."""
        named = [name for shape in rows.shapes for name in _names(shape, is_named)]
        table: dict[str, Series] = {}
        last = row[:0]
        for name, at in _grouped(named, cell, chosen[row]):
            # The names of one shape of line share their steps, which saves memory.
            if not np.array_equal(row[at], last):
                last = row[at]
                steps, lines, own = counts[last], rows.lines[last], epochs[last]
            values = rows.values[at]
            table[name] = Series(steps=steps, values=values, lines=lines, epochs=own, **traits)
        table.pop(counter or "", None)
        return table

    if by_order and len(at := np.flatnonzero(has_step & is_certain & ~np.isnan(rows.own_epoch))):
        found.by_step["epoch"] = Series(
            steps=counts[at],
            values=rows.own_epoch[at],
            lines=rows.lines[at],
            epochs=epochs[at],
            is_placed=True,
        )
    for chosen, is_named in ((is_certain, True), (~is_certain, False)):
        traits = {"is_named": is_named, "is_optional": not is_named, "is_placed": by_order}
        found.by_step = merged(found.by_step, series(chosen & has_step, **traits))
        found.by_epoch = merged(found.by_epoch, series(chosen & by_epoch, **traits))

    results, recurring = _opening(rows, ~has_step & ~by_epoch, has_step | in_epoch)
    log.opening = merged(
        series(results, is_named=True, is_optional=True),
        series(recurring, is_named=False, is_optional=True),
    )


def _opening(rows: Rows, is_early: Mask, is_later: Mask) -> tuple[Mask, Mask]:
    """What comes before the first step is settings, unless it has results or comes again later."""
    titles = Counter[str]()
    for shape, count in rows.shapes_of(is_later).items():
        titles[shape.title] += count
    is_result = rows.where(lambda shape: shape.has_result and len(shape.names) <= _MOST_RESULTS)
    recurs = rows.where(lambda shape: titles[shape.title] >= _TELLING_LINES)
    return is_early & is_result, is_early & ~is_result & recurs


def _names(shape: Shape, is_named: bool) -> list[str]:
    """Many lines have a number after "to", so the line's words tell them apart."""
    return [n if is_named or shape.title == n else f"{n} in '{shape.title}'" for n in shape.names]


def _grouped(named: list[str], cell: Indexes, chosen: Mask) -> Iterator[tuple[str, Indexes]]:
    """Each name in `named` that a chosen value has, with the indexes of those values."""
    codes = {name: code for code, name in enumerate(dict.fromkeys(named))}
    at = np.flatnonzero(chosen).astype(np.int32)
    own = np.array([codes[name] for name in named], np.int32)[cell[at]]
    ends = np.cumsum(np.bincount(own, minlength=len(codes)))
    groups = np.split(at[np.argsort(own, kind="stable")], ends)
    return ((name, each) for name, each in zip(codes, groups, strict=False) if len(each))
