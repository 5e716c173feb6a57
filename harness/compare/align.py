"""Brings the steps of two groups of ranks, and the tensors in them, side by side."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

from ..trace.light import LightStep
from ..trace.reader import TrainingTrace
from ..trace.records import Step
from ..trace.tensors import ROW, Fingerprint, Tensors
from . import shards, stages

Group = Sequence[TrainingTrace]
#: One step as each rank made it.
Row = list[Step]
S = TypeVar("S", bound=Step | LightStep)


def rows(group: Group) -> Iterator[Row]:
    """Up to the last step that every rank made, with sharded tensors whole.

    In a light recording, only the rank that saves has the steps after a save in full. Such a row
    has rank 0 alone.
    """
    is_sharded = any(training.is_sharded for training in group)
    others = [Follower(training, training.steps()) for training in group[1:]]
    for lead in group[0].steps():
        row = [lead, *filter(None, (each.beside(lead) for each in others))]
        if len(row) == len(group):
            if is_sharded:
                shards.join(row)
            yield row
        elif any(each.has_ended for each in others):
            return
        elif not is_sharded:
            yield [lead]


class Follower(Generic[S]):
    """Hands out another rank's steps as rank 0 comes to its own."""

    def __init__(self, training: TrainingTrace, steps: Iterator[S]) -> None:
        self._training, self._steps = training, steps
        self._next = next(steps, None)
        self.has_ended = False

    def beside(self, lead: Step | LightStep) -> S | None:
        training = self._training
        while training.is_light and self._next and self._next.position < lead.position:
            self._next = next(self._steps, None)
        if not training.is_light:
            self.has_ended = self._next is None
        else:
            self.has_ended = lead.number > training.last_step
            if self._next and self._next.position > lead.position:
                return None
        found, self._next = self._next, next(self._steps, None)
        return found


def paired_rows(a: Group, b: Group, until: int | None = None) -> Iterator[tuple[Row, Row]]:
    """The steps that both have. A turn that one lacks shows in the state that enters the next."""
    left, right = rows(a), rows(b)
    ours, theirs = next(left, None), next(right, None)
    while ours and theirs and (until is None or ours[0].number <= until):
        behind, ahead = ours[0].position < theirs[0].position, ours[0].position > theirs[0].position
        is_whole = (len(ours), len(theirs)) == (len(a), len(b))
        if not behind and not ahead and (is_whole or len(a) == len(b)):
            pair = (ours, theirs) if is_whole else (ours[:1], theirs[:1])
            _unscale(*pair)
            if sum(map(len, pair)) > 2:
                stages.join(*pair)
            yield pair
        ours = ours if ahead else next(left, None)
        theirs = theirs if behind else next(right, None)


def paired_ranks(a: Row, b: Row) -> Iterator[tuple[int, Step, Step]]:
    """With another world size, each rank of the larger is held against the other's rank 0."""
    if len(a) != len(b):
        a, b = (a, [b[0]] * len(a)) if len(a) > len(b) else ([a[0]] * len(b), b)
    return zip(itertools.count(), a, b)


def paired_tensors(a: Tensors, b: Tensors) -> dict[str, tuple[Fingerprint, Fingerprint]]:
    """By name; by position if the same shapes in the same order merely have other names."""
    if _is_renamed(a, b):
        return {name: (a[name], other) for name, other in zip(a, b.values(), strict=True)}
    return {name: (a[name], b[name]) for name in a if name in b}


def counterparts(a: Tensors, b: Tensors) -> dict[str, str]:
    """The same pairs by their names, and those left over that end alike and have one shape.

    So `ema.0.weight` meets `ema.module.0.weight`, whatever else the wrapper adds.
    """
    if _is_renamed(a, b):
        return dict(zip(a, b, strict=True))
    shared = set(a) & set(b)
    left: dict[object, list[list[str]]] = defaultdict(lambda: [[], []])
    for side, table in enumerate((a, b)):
        for column in table.layout:
            if column.name not in shared:
                left[column.name.rpartition(".")[2], column.shape][side].append(column.name)
    found = {name: name for name in a if name in shared}
    for ours, theirs in left.values():
        found.update(zip(ours, theirs, strict=True) if len(ours) == len(theirs) else ())
    return found


def _unscale(a: Row, b: Row) -> None:
    """Take the loss scale out of the gradients, if the two runs' do not carry the same one."""
    ours, theirs = a[0].gradient_scale, b[0].gradient_scale
    if ours == theirs or not (ours and theirs):
        return
    # The digest of an unscaled gradient is unknown. A power of two scales its sums exactly.
    for step in (*a, *b):
        scale, unscaled = step.gradient_scale or 1, {}
        for name, found in step.gradients.items():
            sketch, squares = tuple(v / scale for v in found.sketch), found.squares / scale**2
            digest = zlib.crc32(ROW.pack(0, *sketch, squares))
            unscaled[name] = found._replace(digest=digest, sketch=sketch, squares=squares)
        step.gradients, step.gradient_scale = Tensors.of(unscaled), 1.0


def _is_renamed(a: Tensors, b: Tensors) -> bool:
    same_shapes = [column.shape for column in a.layout] == [column.shape for column in b.layout]
    return same_shapes and set(a) != set(b)
