"""Adds up the fingerprints of the ranks' shards to those of the whole tensors."""

import functools
from collections import defaultdict
from typing import NamedTuple

from ..trace.records import TABLES, Step
from ..trace.tensors import MASK, ROW, Layout, Tensors


class _Whole(NamedTuple):
    layout: Layout
    #: For each tensor, the rank and the row of each of its parts.
    sources: list[list[tuple[int, int]]]


def join(row: list[Step]) -> None:
    """Give each rank's step the whole tensors in place of its own parts."""
    for name in TABLES:
        tables: list[Tensors] = [getattr(step, name) for step in row]
        for step, whole in zip(row, _wholes(tuple(t.layout for t in tables)), strict=False):
            add_up = functools.partial(_added, tables, whole.sources)
            setattr(step, name, Tensors(whole.layout, add_up))


@functools.lru_cache(maxsize=64)
def _wholes(layouts: tuple[Layout, ...]) -> list[_Whole]:
    parts = defaultdict(list)
    for rank, layout in enumerate(layouts):
        for index, column in enumerate(layout):
            if column.part is not None:
                parts[column].append((rank, index))
    wholes = []
    for rank, layout in enumerate(layouts if parts else ()):
        sources = {column: parts.get(column, [(rank, at)]) for at, column in enumerate(layout)}
        # ZeRO gives each tensor of the optimizer's state to one rank alone.
        own, shared = {column.name for column in layout}, {column.part for column in layout}
        sources |= {
            c: found for c, found in parts.items() if c.part in shared and c.name not in own
        }
        columns = tuple(column._replace(part=None) for column in sources)
        wholes.append(_Whole(columns, list(sources.values())))
    return wholes


def _added(tables: list[Tensors], sources: list[list[tuple[int, int]]]) -> bytes:
    rows = []
    for parts in sources:
        found = [ROW.unpack_from(tables[rank].packed, at * ROW.size) for rank, at in parts]
        digest, *sketch = map(sum, zip(*found, strict=True))
        rows.append(ROW.pack(digest & MASK, *sketch))
    return b"".join(rows)
