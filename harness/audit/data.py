"""Faults in the samples that ranks and epochs are given."""

import bisect
import itertools
import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ..compare.align import paired_tensors
from ..trace.events import ITERATOR, ORDER, Event
from ..trace.evidence import Evidence
from ..trace.records import Step
from ..trace.tensors import relative_distance
from .rule import Answer, Lack, RankSteps, Rule, Sound

#: Fewer distinct samples than this may be the same by chance.
TELLING_SAMPLES = 8


class DuplicateRanks(Rule):
    cause_id = "duplicate-data"
    title = "ranks that train on the same samples"
    needs = (Evidence.BATCHES, Evidence.FORWARD)

    def applies(self) -> bool:
        # Ranks that split each layer between them see the same samples by design.
        splits_layers = self.group[0].environment.get("splits_layers") or any(
            column.shard for column in self.first.lead.weights.layout
        )
        return len(self.group) > 1 and not splits_layers

    def start(self) -> None:
        self._alike = set(itertools.combinations(range(len(self.group)), 2))
        self._without_samples = set(range(len(self.group)))
        self._seen: set[int] = set()

    def step(self, steps: RankSteps) -> Answer | None:
        if not steps.recorded:
            return None
        samples = [sorted(s for b in step.data for s in b.samples) for step in steps.recorded]
        self._alike = {(a, b) for a, b in self._alike if samples[a] == samples[b]}
        self._without_samples = {rank for rank in self._without_samples if not samples[rank]}
        if len(self._seen) < TELLING_SAMPLES:
            self._seen.update(samples[0][:TELLING_SAMPLES])
        return None if self._alike or self._without_samples else Sound()

    def finish(self) -> Answer | None:
        alike = [pair for pair in self._alike if self._without_samples.isdisjoint(pair)]
        if alike and len(self._seen) >= TELLING_SAMPLES:
            detail = "ranks {} and {} train on the same samples at every step".format(*min(alike))
            detail += " that was recorded in full" if self.is_light else ""
            return self.fault(self.first.lead.number, detail, where=self.loop_line())
        if self._without_samples:
            return Lack(f"no sample of rank {min(self._without_samples)} was recorded")
        return Lack("the ranks have the same samples, but too few to rule out a coincidence")


@dataclass(slots=True)
class _Pass:
    loader: int
    label: str
    #: The last step before it.
    step: int
    #: A hash of its first indices, if they were recorded.
    order: int | None = None
    is_telling: bool = False


class SameShuffle(Rule):
    """Keeps a few numbers for each pass: only the end tells which loaders were trained on."""

    cause_id = "same-shuffle"
    title = "one order for all epochs"
    needs = (Evidence.BATCHES, Evidence.ORDER)

    def start(self) -> None:
        self._passes: list[_Pass] = []
        self._latest: dict[int, _Pass] = {}
        self._used: set[int | None] = set()
        self._previous: Step | None = None
        self._last_pass_after: int | None = None
        #: The steps after which a new model is trained, as in the next fold of a cross-validation.
        self._fresh_starts: list[int] = []

    def event(self, event: Event[Any]) -> None:
        if ITERATOR.matches(event):
            self._last_pass_after = event.step
            if event.details["shuffles"]:
                begun = _Pass(
                    event.details["loader"], sys.intern(event.details["label"]), event.step
                )
                self._passes.append(begun)
                self._latest[begun.loader] = begun
        elif ORDER.matches(event) and (latest := self._latest.get(event.details["loader"])):
            latest.order = hash(tuple(event.details["indices"]))
            latest.is_telling = len(set(event.details["indices"])) >= TELLING_SAMPLES

    def step(self, steps: RankSteps) -> None:
        before, self._previous = self._previous, steps.lead
        self._used.update(batch.loader for batch in steps.lead.batches)
        steps_done = steps.lead.number - (not steps.lead.turn)
        is_new_pass = self._last_pass_after == steps_done
        if before and is_new_pass and is_fresh(before, steps.lead, self.first.lead):
            self._fresh_starts.append(steps_done)

    def finish(self) -> Answer | None:
        faults, lack = [], None
        for passes in self._epochs():
            # Of the passes that begin after one step, the last is the epoch.
            orders = {each.step: each for each in passes if each.order is not None}
            if len(orders) > 1:
                first, *later = orders.values()
                if first.is_telling and all(each.order == first.order for each in later):
                    faults.append((sorted(orders)[1] + 1, len(orders)))
            elif len({each.step for each in passes}) > 1:
                lack = Lack("a shuffling loader's epochs were too short to record their order")
        if not faults:
            return lack
        step, epochs = min(faults, key=lambda fault: fault[0])
        detail = f"the shuffling loader gives the same order in all {epochs} epochs"
        return self.fault(step, detail, where=self.loop_line(), earliest=step)

    def _epochs(self) -> list[list[_Pass]]:
        """By model and by label, since a script may build its loader anew for each epoch."""
        found = defaultdict(list)
        for each in self._passes:
            if each.loader in self._used and each.step < self.group[0].last_step:
                found[each.label, bisect.bisect(self._fresh_starts, each.step)].append(each)
        return list(found.values())


def is_fresh(before: Step, after: Step, first: Step) -> bool:
    """Whether a new model is trained from `after` on, as in the next fold of a cross-validation."""
    entering = after.weights_in.digests
    # Over light steps any weights may move far, but a new model comes with a new optimizer.
    if entering == before.weights.digests or (
        after.number > before.number + 1 and after.optimizer_in
    ):
        return False
    pairs = paired_tensors(before.weights, after.weights_in).values()
    return entering == first.weights_in.digests or not pairs or relative_distance(pairs) > 0.5
