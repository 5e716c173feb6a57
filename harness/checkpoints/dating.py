"""Tells which step of a training a file is from: by its tensors, or by when it was written."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..protocol.messages import Written
from ..trace.files import content_id, family
from ..trace.reader import Trace, TrainingTrace
from ..trace.records import Step
from .contents import Contents

K = TypeVar("K")

# Seconds by which a file's time may lag behind the clock.
_TICK = 0.02


class Held(NamedTuple):
    """What a file has of a training's state."""

    #: The step whose very weights it has, if there is one.
    step: int | None
    #: The digests of that step's weights and buffers.
    trained: frozenset[int]
    #: It has weights, if perhaps averaged or in another precision.
    has_weights: bool
    has_optimizer: bool


@dataclass
class History:
    """The runs that have worked in a folder, one after another, and what they wrote."""

    traces: Sequence[Trace]
    writes: Sequence[Written]

    def date(self, files: Mapping[K, tuple[Contents, float]]) -> dict[K, Held]:
        """Date these contents, each given with the time of its file, in one pass over the steps."""
        owners = defaultdict(list)
        for key, (contents, _) in files.items():
            for digest in contents.digests:
                owners[digest].append(key)
        best: dict[K, tuple[int, Step]] = {}
        with_optimizer: set[K] = set()
        for training in self._trainings if owners else ():
            first = next(training.steps())
            # A layer that never changes dates nothing.
            initial = set(first.weights_in.digests if first.number == 1 else ())
            for step in itertools.chain(training.steps(), training.saved_steps()):
                learned = set(step.weights.digests) - initial
                counts = Counter(key for digest in learned for key in owners.get(digest, ()))
                for key, count in counts.items():
                    most = best[key][0] if key in best else 0
                    if count > most or (count == most and step.time <= files[key][1] + _TICK):
                        best[key] = count, step
                moments = (owners.get(digest, ()) for digest in step.optimizer_in.digests)
                with_optimizer.update(*moments)
        found = {}
        for key, (contents, _) in files.items():
            held = best[key][1] if key in best else None
            names = [*contents.tensors, *contents.values]
            found[key] = Held(
                held.number if held else None,
                frozenset((*held.weights.digests, *held.buffers.digests) if held else ()),
                held is not None or self._has_all_shapes(contents),
                key in with_optimizer or any(map(self.is_optimizers, names)),
            )
        return found

    def is_optimizers(self, name: str) -> bool:
        """Whether an entry of this name belongs to an optimizer's state."""
        return "param_groups" in name or name.rpartition(".")[2] in self._moments

    def last_write(self, path: Path) -> Written | None:
        """Of the file, or of a folder that it was renamed with."""
        found = (self._last_writes.get(str(each)) for each in (path, *path.parents))
        return max(filter(None, found), key=lambda each: each.time, default=None)

    def steps_writing(self, path: Path) -> list[int]:
        """The steps after which this file, or another of its family, was written."""
        families = {family(str(each)) for each in (path, *path.parents)}
        times = (each.time for each in self.writes if family(each.path) in families)
        return sorted(set(map(self.step_at, times)))

    def step_at(self, time: float) -> int:
        """The last step that was made by then."""
        return self._times[max(0, bisect.bisect(self._times, (time, math.inf)) - 1)][1]

    def weight_ids(self, steps: set[int]) -> dict[str, int]:
        """For a restart to tell by its first weights, on any rank, where it goes on from."""
        found = (step for each in self._trainings if steps for step in each.steps())
        return {content_id(s.weights.digests): s.number for s in found if s.number in steps}

    @cached_property
    def weight_count(self) -> int:
        return min((sum(map(math.prod, each.elements())) for each in self._shapes), default=0)

    @property
    def _trainings(self) -> list[TrainingTrace]:
        return [training for trace in self.traces for training in trace.trainings]

    @cached_property
    def _last_writes(self) -> dict[str, Written]:
        return {each.path: each for each in sorted(self.writes, key=lambda each: each.time)}

    @cached_property
    def _times(self) -> list[tuple[float, int]]:
        found = [(0.0, 0)]
        for trace in (trace for trace in self.traces if trace.trainings):
            leads = [group[0] for group in trace.groups.values()]
            found.append((trace.manifest.started, min(each.first_step for each in leads) - 1))
            found += [(step.time, step.number) for each in leads for step in each.steps()]
        return sorted(found)

    @cached_property
    def _shapes(self) -> list[Counter[tuple[int, ...]]]:
        layouts = (next(each.steps()).weights.layout for each in self._trainings)
        return [Counter(column.shape for column in layout) for layout in layouts if layout]

    @cached_property
    def _moments(self) -> set[str]:
        """As "exp_avg". An optimizer has them from its second step on."""
        early = (
            s for each in self._trainings for _, s in zip(range(4), each.steps(), strict=False)
        )
        return {name.rpartition(":")[2] for step in early for name in step.optimizer_in} - {"step"}

    def _has_all_shapes(self, contents: Contents) -> bool:
        tensors = contents.tensors.items()
        own = Counter(f.shape for name, f in tensors if not self.is_optimizers(name))
        return any(shapes <= own for shapes in self._shapes)
