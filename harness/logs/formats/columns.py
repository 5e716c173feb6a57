"""From a table's columns to series."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...wording import counted
from .. import names
from ..log import (
    BLANK,
    NO_EPOCH,
    TEXT,
    Ints,
    Log,
    Series,
    Unreadable,
    are_steps,
)
from . import cells

_LIST = r"^\s*\[[^\[\]]*, [^\[\]]*\]\s*$"


def series(
    table: pa.Table, header: list[str], first_line: int, mark: str, log: Log, cut: bool
) -> dict[str, Series]:
    """`cut` says that the last row may be incomplete."""
    columns = _by_name(header, table)
    columns = names.table_of([each for item in columns.items() for each in _unlisted(*item)])
    lines = np.arange(first_line, first_line + table.num_rows)
    epoch = names.first_named(names.EPOCH_NAMES, columns)
    counter = names.first_named(names.STEP_NAMES, columns) or epoch
    assert counter is not None
    counts, has_step, _ = cells.numbers(_without_total(columns[counter]), mark)
    for row in np.flatnonzero(has_step & ~are_steps(counts))[:1]:
        problem = f"has {str(columns[counter][row])!r:.40} for {counter!r} in line {lines[row]}"
        raise Unreadable(f"{problem}. A step is a whole number: add a column 'step'.")
    steps = np.where(has_step, counts, 0).astype(np.int64)
    log.other_lines += lines[~has_step].tolist()
    epochs = np.broadcast_to(np.int64(NO_EPOCH), len(steps))
    if epoch and epoch != counter:
        counts = cells.numbers(columns[epoch], mark)[0]
        epochs = np.where(are_steps(counts), counts, NO_EPOCH).astype(np.int64)

    groups, tag = names.qualifiers(list(columns))
    qualifiers = [*groups, *([tag] if tag else [])]
    # Labels that differ only in case or padding are one group.
    owners = [pc.utf8_lower(columns[name]) for name in groups] + ([columns[tag]] if tag else [])
    parts = list(_grouped([pc.utf8_trim_whitespace(each) for each in owners]))
    found, stepless = [], {}
    for name, column in columns.items():
        if name == counter or name in qualifiers:
            continue
        values, present, strange = cells.numbers(column, mark)
        strange = strange[has_step[strange] & (strange < len(steps) - cut)]
        if len(strange) > present.sum() and not _must_be_numbers(name, column, strange):
            log.unread[name] = TEXT
            continue
        if not present.any() and names.is_measure(name):
            log.unread[name] = BLANK
        if len(strange) and not names.why_set_aside(name, ()):
            problem = (
                f"has {column[strange[0]].as_py()!r:.40} for {name!r} in line {lines[strange[0]]}"
            )
            raise Unreadable(f"{problem}, where a number belongs. Mend or empty that cell.")
        usable = present & has_step
        whole = Series(steps=steps, values=values, lines=lines, epochs=epochs)
        if len(loose := np.flatnonzero((present & ~has_step)[: len(steps) - cut])):
            stepless[name] = whole, loose
        for labels, rows in parts:
            prefix = "".join(map(names.qualifier, groups, labels))
            own = labels[-1] if tag and names.key(name) == "value" else name
            if tag and names.key(name) != "value":
                own = f"{labels[-1]}/{name}"
            part, keep = whole[rows], usable[rows]
            if keep.any():
                found.append((prefix + own, part if keep.all() else part[keep]))
    if stepless and has_step.any():
        found += _at_the_step_before(stepless, np.flatnonzero(has_step), dict(found), log)
    return names.table_of(found)


def _at_the_step_before(
    stepless: dict[str, tuple[Series, Ints]], stepped: Ints, known: dict[str, Series], log: Log
) -> Iterator[tuple[str, Series]]:
    """The values in rows without a step. `stepped` are the other rows."""
    sums = set()
    for name, (whole, rows) in stepless.items():
        before = stepped[np.maximum(np.searchsorted(stepped, rows) - 1, 0)]
        own = replace(whole[before], values=whole.values[rows], lines=whole.lines[rows])
        # A total or a mean below the table depends on the steps that the table has.
        if name in known and rows[0] > stepped[-1]:
            name += f" in 'below steps {whole.steps[stepped[0]]} to {whole.steps[stepped[-1]]}'"
            sums.update(own.lines.tolist())
        elif name in known:
            name += " (elsewhere)"
        yield name, replace(own, is_optional=True)
    if sums:
        log.notes.append(
            f"{counted(len(sums), 'row')} without a step, from line {min(sums):,}, can only be "
            "held against a table of the same steps"
        )


def _unlisted(name: str, column: cells.Cells) -> list[tuple[str, cells.Cells]]:
    """A column of lists becomes one for each place in them."""
    if column.type != pa.string() or not pc.any(pc.match_substring_regex(column, _LIST)).as_py():
        return [(name, column)]
    lists = [(cell or "").strip(" []()").split(",") for cell in column.to_pylist()]
    places = itertools.zip_longest(*lists)
    return [
        (f"{name}/{at}" if at else name, pa.chunked_array([pa.array(each, pa.string())]))
        for at, each in enumerate(places)
    ]


def _without_total(counts: cells.Cells) -> cells.Cells:
    """The 3 of "3/100"."""
    if counts.type != pa.string():
        return counts
    return pc.replace_substring_regex(counts, r"^\s*(\d+)\s*/\s*\d+\s*$", r"\1")


def _must_be_numbers(name: str, column: cells.Cells, strange: Ints) -> bool:
    """A loss in a spelling that is not understood must not pass for a remark."""
    return names.is_measure(name) and any(map(str.isdigit, column[strange[0]].as_py()[:2]))


def _by_name(header: list[str], table: pa.Table) -> dict[str, cells.Cells]:
    columns, seen = [], set()
    # A chart's export from Weights & Biases has the run's name before each series.
    runs = {name.rpartition(" - ")[0] for name in header if name.endswith("__MIN")}
    if len(runs) == 1:
        header = [name.removeprefix(f"{min(runs)} - ") for name in header]
    for index, (name, column) in enumerate(zip(header, table.columns, strict=True)):
        # pandas writes its row numbers under no name.
        name = name or ("index" if index == 0 else f"column {index + 1}")
        columns.append((f"{name} #{index + 1}" if name in seen else name, column))
        seen.add(name)
    return names.table_of(columns)


def _grouped(qualifiers: list[cells.Cells]) -> Iterator[tuple[list[str], Any]]:
    """Each combination of the qualifiers' values, and its rows."""
    if not qualifiers:
        yield [], slice(None)
        return
    labels = pc.binary_join_element_wise(*(each.fill_null("") for each in qualifiers), "\0")
    coded = pc.dictionary_encode(labels.combine_chunks())
    codes = coded.indices.to_numpy()
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    for label, own in zip(coded.dictionary.to_pylist(), rows, strict=False):
        yield label.split("\0"), own
