"""Places the lines that print no step, by the surest count that their log has.

That is a printed step, else an epoch, else a progress bar. Without any, or where lines carry only a
fraction of an epoch, their own order is all there is, and `places.py` aligns two logs by that.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from .. import names
from ..log import NO_EPOCH, Floats, Ints, Log, Mask, Places, Series, are_steps, compact, merged
from .rows import BarCounts, Indexes, Rows

# Fewer lines of one shape make no series.
_TELLING_LINES = 3
# A line with more numbers lists the settings.
_MOST_RESULTS = 40


@dataclass
class Placed:
    #: Of the rows with results.
    lines: Indexes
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
        steps = np.where(counts.is_finished(rows, total), np.nan, counts.at(rows, total))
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
    marks = np.zeros(len(main), np.int64)
    for shape, at in rows.by_shape(main):
        for place in np.flatnonzero([*map(names.is_measure, shape.names)]):
            marks[at] += rows.values.view(np.int64)[rows.starts[at] + place]
    log.places = Places(
        np.nan_to_num(rows.own_epoch[main]),
        marks[main],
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
    epochs = compact(np.where(has_step & (not by_order), rows.epoch, NO_EPOCH))
    latest: list[Ints] = []

    def at_rows(at: Ints, values: Floats, **traits: bool) -> Series:
        # The names of one shape of line share their steps, which saves memory.
        if not (latest and np.array_equal(at, latest[0])):
            latest[:] = at, counts[at], rows.lines[at].astype(np.int64), compact(epochs[at])
        return Series(steps=latest[1], values=values, lines=latest[2], epochs=latest[3], **traits)

    def series(chosen: Mask, *, is_named: bool, **traits: bool) -> dict[str, Series]:
        columns = _columns(rows, chosen, is_named)
        return {name: at_rows(at, own, **traits) for name, at, own in columns if name != counter}

    if by_order and len(at := np.flatnonzero(has_step & is_certain & ~np.isnan(rows.own_epoch))):
        found.by_step["epoch"] = at_rows(at, rows.own_epoch[at], is_placed=True)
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


def _columns(rows: Rows, chosen: Mask, is_named: bool) -> Iterator[tuple[str, Ints, Floats]]:
    """Each name in the chosen rows, with the rows that have it and its values."""
    pieces = defaultdict(list)
    for shape, at in rows.by_shape(chosen):
        for place, name in enumerate(shape.names):
            # Many lines have a number after "to", so the line's words tell them apart.
            title = "" if is_named or shape.title == name else f" in '{shape.title}'"
            pieces[name + title].append((at, place))
    for name, each in pieces.items():
        cells = np.sort(np.concatenate([rows.starts[at] + place for at, place in each]))
        yield name, np.sort(np.concatenate([at for at, _ in each])), rows.values[cells]
