"""Faults of a loader's worker processes."""

from collections import defaultdict
from typing import Any

from ..trace.events import ITERATOR, WORKER, Event
from ..trace.evidence import Evidence
from ..trace.light import LightStep
from ..trace.records import Batch
from ..trace.rngs import Rng
from ..trace.tensors import MASK
from .data import TELLING_SAMPLES
from .rule import LIGHT, Answer, Lack, RankSteps, Rule

# A stream may never end, and a script may build a loader for each epoch.
_MOST_SAMPLES = 1 << 16
_MOST_LOADERS = 8
# Multiplying by 2**64 over the golden ratio spreads any digests evenly.
_SPREAD = 0x9E3779B97F4A7C15


class SharedWorkerRng(Rule):
    cause_id = "duplicate-data"
    title = "loader workers that draw the same numbers"
    needs = (Evidence.WORKERS, Evidence.RNGS)

    def start(self) -> None:
        self._starts: dict[tuple[int, str, str], set[int]] = defaultdict(set)

    def event(self, event: Event[Any]) -> None:
        if WORKER.matches(event):
            for name, state in event.details["rng"].items():
                self._starts[event.details["seed"], name, state].add(event.details["worker"])

    def finish(self) -> Answer | None:
        for (_, name, _), workers in self._starts.items():
            if len(workers) > 1:
                rng = Rng.named(name)
                detail = f"{len(workers)} loader workers draw the same numbers from {rng.title}"
                fix = "make the generator in worker_init_fn, seeded with get_worker_info().seed"
                return self.fault(self.first.lead.number, detail, where=rng.where, fix=fix)
        return None


class UnsplitStream(Rule):
    cause_id = "duplicate-data"
    title = "loader workers that yield the same samples"
    needs = (Evidence.BATCHES,)

    def start(self) -> None:
        self._pools: dict[int | None, _Pool] = {}
        #: Those whose batches are still being compared, the one that was used last at the end.
        self._open: dict[int | None, _Pool] = {}
        self._has_gaps = False

    def light(self, steps: list[LightStep]) -> None:
        # Which worker a later batch is from cannot be told.
        self._has_gaps = True

    def event(self, event: Event[Any]) -> None:
        if ITERATOR.matches(event) and (workers := event.details["workers"]) > 1:
            if pool := self._pools.get(event.details["loader"]):
                pool.begin_pass(event.step)
            else:
                pool = _Pool(workers, event.details["streams"], event.step)
                self._pools[event.details["loader"]] = pool

    def step(self, steps: RankSteps) -> None:
        for batch in () if self._has_gaps else steps.lead.batches:
            if (pool := self._pools.get(batch.loader)) and not pool.is_closed:
                pool.add(steps.lead.number, batch)
                self._open[batch.loader] = self._open.pop(batch.loader, pool)
        while len(self._open) > _MOST_LOADERS:
            self._open.pop(next(iter(self._open))).close()

    def finish(self) -> Answer | None:
        for pool in self._open.values():
            pool.close()
        if found := [pool for pool in self._pools.values() if pool.repeats]:
            pool = min(found, key=lambda pool: pool.second_batch_at)
            detail = f"each of the loader's {pool.workers} workers yields the same {pool.repeats}"
            fix = "split the IterableDataset by get_worker_info().id"
            return self.fault(pool.second_batch_at, detail, where=self.loop_line(), fix=fix)
        if self._has_gaps and any(pool.streams for pool in self._pools.values()):
            return Lack(LIGHT)
        streams = [pool for pool in self._pools.values() if pool.streams and pool.count]
        if streams and all(pool.count <= pool.workers for pool in streams):
            return Lack("no worker's second batch was trained on")
        return None


class _Pool:
    """The batches of one loader's workers, which take turns."""

    def __init__(self, workers: int, streams: bool, begun: int) -> None:
        self.workers, self.streams = workers, streams
        self.count = self.second_batch_at = 0
        self.is_closed = False
        #: Once it is closed: what the workers yield alike, if anything.
        self.repeats = ""
        self._begun = begun
        self._first_pass_end: int | None = None
        self._opening: list[Batch] = []
        self._overlap = _Overlap() if streams else None

    def begin_pass(self, step: int) -> None:
        if self._first_pass_end is None and step > self._begun:
            self._first_pass_end = step

    def add(self, step: int, batch: Batch) -> None:
        if self.count == 1:
            self.second_batch_at = step
        if self.count < 2 * self.workers:
            self._opening.append(batch)
        is_first_pass = self._first_pass_end is None or step <= self._first_pass_end
        if self._overlap and is_first_pass and (worker := self.count % self.workers) < 2:
            self._overlap.add(worker, batch.samples)
        self.count += 1

    def close(self) -> None:
        firsts, seconds = set(self._opening[: self.workers]), set(self._opening[self.workers :])
        if len(firsts) == len(seconds) == 1 and firsts != seconds:
            self.repeats = "batches"
        elif self._overlap and self._overlap.is_nearly_whole():
            self.repeats = "samples, in another order"
        self.is_closed, self._opening, self._overlap = True, [], None


class _Overlap:
    """How many samples two workers share: counted, or if they are many, estimated from a part.

    The digest decides which samples are kept, so both workers keep the same ones.
    """

    def __init__(self) -> None:
        self._counts = [0, 0]
        self._kept: list[set[int]] = [set(), set()]
        self._halvings = 0

    def add(self, worker: int, samples: tuple[int, ...]) -> None:
        self._counts[worker] += len(samples)
        self._kept[worker] |= self._thinned(samples)
        while len(self._kept[worker]) > _MOST_SAMPLES:
            self._halvings += 1
            self._kept = list(map(self._thinned, self._kept))

    def is_nearly_whole(self) -> bool:
        """Whether they give nearly the same samples, each of them once."""
        shared = len(self._kept[0] & self._kept[1]) << self._halvings
        return shared >= max(2 * TELLING_SAMPLES, 0.9 * max(self._counts))

    def _thinned(self, samples: tuple[int, ...] | set[int]) -> set[int]:
        limit = MASK >> self._halvings
        return {sample for sample in samples if sample * _SPREAD & MASK <= limit}
