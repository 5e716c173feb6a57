"""Compares two groups of ranks of which some have light steps."""

import itertools
from dataclasses import replace
from typing import Any

from ..trace.records import Step
from ..verdict import Difference
from . import aspects, shards, stages
from .align import Group, Row, paired_ranks
from .coverage import Coverage
from .group import GroupComparer
from .trail import Trail, follow

#: State that a full step reads as it begins, and that may have differed since the last one.
_CARRIED_OVER = ("weights_in", "buffers_in", "optimizer_in", "side_in", "scaler")


class LightComparer(GroupComparer):
    """The steps that both have in full are compared as ever, and then the steps between them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._light = self._result.light = Coverage()
        #: The full steps that agree on all ranks, and those that do on rank 0 at least.
        self._full: list[int] = []
        self._full_on_lead: list[int] = []
        self._calls = 0
        self._end_rows: tuple[Row, Row] | None = None

    def _compared(self, ours: Row, theirs: Row) -> None:
        self._calls += 1
        self._light.draws |= ours[0].draws
        if not self._result.difference:
            self._full_on_lead.append(ours[0].number)
            if len(ours) == len(self._a):
                self._full.append(ours[0].number)
                self._light.in_full += not ours[0].turn

    def _look_between(self) -> None:
        result = self._result
        is_same_size = len(self._a) == len(self._b)
        ranks = zip(self._a, self._b, strict=True) if is_same_size else [(self._a[0], self._b[0])]
        trails = [follow(x, y, self._options.until, has_same_share=is_same_size) for x, y in ranks]
        shortest = min(trails, key=lambda trail: trail.last)
        result.start, result.steps = shortest.start, shortest.steps
        if not result.difference:
            self._look_at_ends(shortest.last)
        self._measure(trails, shortest)
        if result.difference:
            self._place_state_difference()
        if any(trail.difference for trail in trails):
            self._place_weight_difference(trails)

    def _look_at_ends(self, last: int) -> None:
        ends = {(each.last_step, each.last_turn) for each in (*self._a, *self._b)}
        if len(ends) > 1 or self._a[0].last_step != last or last in self._full[-1:]:
            return
        ours, theirs = _end_row(self._a), _end_row(self._b)
        if ours and theirs:
            if len(ours) + len(theirs) > 2:
                stages.join(ours, theirs)
            self._look_at_everything(ours, theirs, self._calls)
            self._end_rows, self._result.rows = (ours, theirs), None
            self._last_row = ours
            if not self._result.difference:
                self._full.append(last)
                self._light.in_full += 1
            elif self._result.difference.aspect == "weights":
                self._result.first_step = last

    def _measure(self, trails: list[Trail], shortest: Trail) -> None:
        light, marks = self._light, [shortest.start - 1, *self._full]
        light.with_weights = max(light.in_full, min(trail.with_weights for trail in trails))
        light.open_end = shortest.last - marks[-1]
        gaps = [later - earlier - 1 for earlier, later in itertools.pairwise(marks)]
        light.longest_gap = max([light.open_end, *gaps])
        if light.open_end:
            light.clues = [clue for trail in trails for clue in trail.clues]

    def _place_state_difference(self) -> None:
        """It arose in this very step only if the state that enters it agrees."""
        result, light = self._result, self._light
        assert result.difference
        step, aspect = result.difference.step, result.difference.aspect
        is_on_lead = result.difference.training == self._labels[0]
        before = max([result.start - 1, *(self._full_on_lead if is_on_lead else self._full)])
        is_old = aspect in _CARRIED_OVER or not result.rows
        if aspect == "buffers" and result.rows:
            pairs = paired_ranks(*result.rows)
            is_old = any(aspects.table_difference("buffers_in", x, y) for _, x, y in pairs)
        light.lacks_ranks = bool(result.rows and len(result.rows[0]) < len(self._a))
        if before < step - 1 and is_old:
            light.earliest, light.is_between_full_steps = before + 1, True

    def _place_weight_difference(self, trails: list[Trail]) -> None:
        result, light = self._result, self._light
        step, rank = min((t.difference.step, at) for at, t in enumerate(trails) if t.difference)
        earliest = min(trail.earliest for trail in trails if trail.difference)
        # What one rank was given explains the weights of all.
        is_first = all(clue.step >= step for trail in trails for clue in trail.clues)
        if is_first and any(trail.was_given_another(step) for trail in trails):
            earliest = step
        result.first_step, result.is_bitwise = step, False
        seen = result.difference
        if seen and (seen.step < step or (seen.step == step and seen.aspect != "weights_in")):
            return
        if seen and seen.step == earliest and not any(trail.clues for trail in trails):
            # The weights were changed just before a full step.
            light.earliest, light.is_between_full_steps = None, False
            return
        light.earliest, light.is_between_full_steps = earliest, True
        light.clues = sorted(
            (
                replace(clue, training=label)
                for trail, label in zip(trails, self._labels, strict=False)
                for clue in trail.clues
                if clue.step <= step
            ),
            key=lambda clue: clue.step,
        )
        if rows := result.rows or self._end_rows:
            light.later = self._new_circumstances(*rows)
        found = trails[rank].difference
        assert found
        result.difference, result.rows = replace(found, training=self._labels[rank]), None

    def _new_circumstances(self, ours: Row, theirs: Row) -> list[Difference]:
        old = {(c.aspect, c.name) for c in self._result.clues if c.step < ours[0].number}
        found = (c for _, x, y in paired_ranks(ours, theirs) for c in aspects.circumstances(x, y))
        return [clue for clue in found if (clue.aspect, clue.name) not in old]


def _end_row(group: Group) -> list[Step]:
    """Empty unless every rank has its end state."""
    row = [replace(t.end_state, number=t.last_step) for t in group if t.end_state]
    if len(row) < len(group):
        return []
    if any(training.is_sharded for training in group):
        shards.join(row)
    return row
