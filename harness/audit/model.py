"""Faults in a model's weights, buffers and modes."""

import functools
import math
from collections import defaultdict
from dataclasses import replace

from ..compare.aspects import circumstances
from ..trace.events import LOOP
from ..trace.evidence import Evidence
from ..trace.light import LightStep, Watch
from ..trace.records import Step
from ..trace.tensors import relative_distance
from ..wording import counted, first_of
from .rule import Answer, Fault, Lack, RankSteps, Rule

_NO_GRADIENTS = Lack("no gradients were recorded")
# An update below this share of a weight may be rounded away.
_FLOAT32_STEP = 1e-6
_LEAST_RATE = 1e-9
_SAME_RATE = "give the scheduler the same value on all ranks: all_reduce the metric first"


class RankDrift(Rule):
    cause_id = "rank-drift"
    title = "replicas that hold different weights"
    needs = (Evidence.SHARDS,)

    def applies(self) -> bool:
        return len(self.group) > 1

    #: The last step after which all weights were seen to agree.
    _agreed = 0

    def light(self, steps: list[LightStep]) -> Answer | None:
        ours, is_whole = steps[0], len(steps) == len(self.group)
        for rank, theirs in enumerate(steps[1:], start=1):
            is_replica = _are_replicas(ours.watch, theirs.watch)
            pairs = [(ours.whole, theirs.whole)]
            pairs += [(ours.few, theirs.few)] if ours.watch.few == theirs.watch.few else []
            if is_replica and any(a != b and None not in (a, b) for a, b in pairs):
                detail = f"the weights on rank {rank} differ from rank 0"
                fix = None
                if ours.rates != theirs.rates:
                    detail, fix = f"{detail}\nso does the learning rate", _SAME_RATE
                return self.fault(ours.number, detail, fix=fix, earliest=self._agreed + 1)
            is_whole &= is_replica and None not in pairs[0]
        self._agreed = ours.number if is_whole and not ours.turn else self._agreed
        return None

    def step(self, steps: RankSteps) -> Answer | None:
        for rank, step in enumerate(steps.whole[1:], start=1):
            ours, theirs = steps.whole[0].weights, step.weights
            # Ranks with other layouts hold other parts of the model, by design.
            if theirs.layout != ours.layout or theirs.bitwise_equal(ours):
                continue
            pairs = {name: (f, theirs[name]) for name, f in ours.items() if not f.shard}
            if names := [name for name, (a, b) in pairs.items() if not a.bitwise_equal(b)]:
                distance = relative_distance([pairs[names[0]]])
                detail = f"{first_of(names)} on rank {rank} differ from rank 0, by {distance:.1e}"
                why, fix = self._reason(steps.whole[0], step, rank)
                detail = f"{detail}\n{why}" if why else detail
                earliest = self._agreed + 1 if self._agreed else step.number
                return self.fault(step.number, detail, fix=fix, earliest=earliest)
        self._agreed = steps.lead.number if steps.whole else self._agreed
        return None

    def _reason(self, ours: Step, theirs: Step, rank: int) -> tuple[str | None, str | None]:
        """What differs between the ranks before their weights do, and the fix for that."""
        loop = next((event.details for event in self.group[0].events(LOOP)), None)
        if not ours.gradients.bitwise_equal(theirs.gradients) and loop and not loop["is_wrapped"]:
            fix = "wrap the model in DistributedDataParallel on every rank, on a CPU too"
            return "the ranks' gradients differ, and no wrapper averages them", fix
        if not ours.weights_in.bitwise_equal(theirs.weights_in):
            fix = "start all ranks from the same weights, and change them alike between steps"
            return "they differ before the step already", fix
        for clue in circumstances(ours, theirs):
            if clue.aspect == "settings" and clue.name in ours.settings:
                return f"{clue.detail} on ranks 0 and {rank}", _SAME_RATE
        return None, None


class TrainMode(Rule):
    cause_id = "train-mode"
    title = "training in eval mode"
    needs = (Evidence.MODES, Evidence.FORWARD, Evidence.BACKWARD, Evidence.RNGS)

    def start(self) -> None:
        self._drew = self._saw_eval_mode = self._saw_gradients = False
        #: The last step in which the model is not known to have been at fault.
        self._trained = self.first.lead.number - 1

    def light(self, steps: list[LightStep]) -> None:
        if not steps[0].is_in_eval_mode:
            self._trained = steps[0].number

    def step(self, steps: RankSteps) -> Answer | None:
        step = steps.lead
        modes = step.eval_mode
        # A light step tells only of a whole model.
        since = self._trained + 1 if "model" in modes.values() else None
        self._trained = step.number
        models = [name for name, kind in modes.items() if kind == "model" and _trains(step, name)]
        layers = [
            name
            for name, kind in modes.items()
            # Batch norm alone in eval mode is how its statistics are frozen on purpose.
            if kind == "dropout" or (kind == "batch norm" and any(_is_in(name, m) for m in models))
            if _trains(step, name.rpartition(".")[0])
            # A frozen backbone is in eval mode on purpose, and may have one parent with the head.
            if (models and self._drew) or not _has_frozen(step, name.rpartition(".")[0])
        ]
        if layers:
            detail = f"training in eval mode: {modes[layers[0]]} layer {first_of(layers)}"
            return self.fault(step.number, detail, earliest=since)
        if models and self._drew and not step.draws:
            detail = "the model trains in eval mode, and its dropout has stopped"
            return self.fault(step.number, detail, earliest=since)
        self._drew |= step.draws
        self._saw_eval_mode |= bool(modes)
        self._saw_gradients |= bool(step.gradients)
        return None

    def finish(self) -> Answer | None:
        # Only the gradients tell which modules are being trained.
        return _NO_GRADIENTS if self._saw_eval_mode and not self._saw_gradients else None


class FrozenWeights(Rule):
    cause_id = "frozen-weights"
    title = "weights that get gradients and never change"
    # Forward passes reveal the layers that are in no optimizer.
    needs = (Evidence.FORWARD,)

    def start(self) -> None:
        self._digests: dict[str, int] = {}
        self._changed: set[str] = set()
        #: The first two steps at which a weight got a gradient.
        self._pushed: dict[str, list[int]] = defaultdict(list)
        self._unowned: set[str] = set()
        self._saw_gradients = False

    def step(self, steps: RankSteps) -> None:
        step, digests, changed, pushed = steps.lead, self._digests, self._changed, self._pushed
        for name in changed.intersection(step.unowned_gradients) - self._unowned:
            # A new layer has taken the name of one that was trained.
            if name in step.side_in and step.side_in[name].digest != digests[name]:
                changed.remove(name)
                del digests[name]
                pushed.pop(name, None)
        for table in (step.weights_in, step.side_in, step.weights):
            for name, digest in zip(table, table.digests, strict=True):
                if digests.get(name, digest) != digest:
                    changed.add(name)
                digests[name] = digest
        self._unowned.update(step.unowned_gradients)
        for table in (step.gradients, step.unowned_gradients):
            self._saw_gradients |= bool(table)
            for name in table:
                # Not the noise that a parameter gets whose true gradient is zero.
                is_open = name not in changed and len(pushed[name]) < 2
                if is_open and table[name].squares > 1e-12 and not _is_rounded_away(step, name):
                    pushed[name].append(step.number)

    def finish(self) -> Answer | None:
        unmoved = {name: at for name, at in self._pushed.items() if name not in self._changed}
        if frozen := [name for name, at in unmoved.items() if len(at) > 1]:
            step, subject = unmoved[frozen[0]][0], f"{first_of(frozen)} get gradients"
            if frozen[0] in self._unowned:
                return self.fault(step, f"{subject}, but are in no optimizer")
            fix = "give them a rate above zero that their precision can hold"
            return self.fault(step, f"{subject}, but are never moved by the optimizer", fix=fix)
        first = self.first.lead
        count = self.group[0].last_step - first.number + 1
        if count > 1 and not self._changed:
            return self.fault(first.number, f"no weight changes in {counted(count, 'step')}")
        if count == 1 and (any(unmoved.values()) or not self._changed):
            return Lack("a single step cannot show that a weight never changes")
        if not self._saw_gradients and not self._changed.issuperset(first.weights):
            return _NO_GRADIENTS
        return None


class NonFinite(Rule):
    """A fault in the weights is reported in place of one in the buffers, even if it comes later."""

    cause_id = "non-finite"
    title = "NaN or infinity in the model"

    def start(self) -> None:
        self._sound_buffers: set[str] = set()
        self._in_buffers: Fault | None = None
        #: The last step after which all weights were seen to be finite.
        self._finite = self.first.lead.number - 1

    def light(self, steps: list[LightStep]) -> Answer | None:
        for step in steps:
            if not step.is_finite:
                detail = "NaN or infinity in the weights"
                if not math.isfinite(step.loss):
                    detail += ", and in the loss"
                return self.fault(step.number, detail, earliest=self._finite + 1)
        if all(step.whole is not None and not step.turn for step in steps):
            self._finite = steps[0].number
        return None

    def step(self, steps: RankSteps) -> Answer | None:
        for step in steps.whole or [steps.lead]:
            if names := [name for name, f in step.weights.items() if not math.isfinite(f.squares)]:
                detail = f"NaN or infinity in {first_of(names)}"
                if Evidence.BACKWARD not in self.run.unseen:
                    source = "the update" if math.isfinite(sum(step.losses)) else "the loss"
                    detail += f", which came in with {source}"
                return self.fault(step.number, detail, earliest=self._finite + 1)
            self._in_buffers = self._in_buffers or self._nan_in_buffers(step)
        self._finite = steps.lead.number
        return None

    def finish(self) -> Answer | None:
        for training in self.group:
            if training.end_state and (last := training.last_step) > self._finite:
                weights = training.end_state.weights.items()
                if names := [name for name, f in weights if not math.isfinite(f.squares)]:
                    detail = f"NaN or infinity in {first_of(names)}"
                    return self.fault(last, detail, earliest=self._finite + 1)
            if training.end_state and not self._in_buffers:
                end = replace(training.end_state, number=training.last_step)
                self._in_buffers = self._nan_in_buffers(end)
        return self._in_buffers

    def _nan_in_buffers(self, step: Step) -> Fault | None:
        """Infinity is usual in a buffer, and one may start as NaN to say that it is not set yet."""
        for table in (step.buffers_in, step.buffers):
            spoilt = [name for name, f in table.items() if math.isnan(f.squares)]
            if names := [name for name in spoilt if name in self._sound_buffers]:
                fix = "check the inputs before the forward pass; skipping the update is too late"
                return self.fault(step.number, f"NaN in {first_of(names)}", fix=fix)
            self._sound_buffers |= set(table).difference(spoilt)
        return None


@functools.lru_cache(maxsize=64)
def _are_replicas(a: Watch, b: Watch) -> bool:
    return a.layout == b.layout and not any(c.shard or c.part is not None for c in a.layout)


def _is_in(name: str, module: str) -> bool:
    return not module or name.startswith(f"{module}.")


def _trains(step: Step, module: str) -> bool:
    # An input that an attack optimises lies in no module, and goes by its number.
    return any(_is_in(name, module) for name in step.gradients if not name.startswith("parameter "))


def _has_frozen(step: Step, module: str) -> bool:
    """Whether it has a layer that is not trained. Other models' names begin with their own."""
    idle = set(step.weights_in).difference(step.gradients)
    frozen = (*idle, *(name for name in step.side_in if module or name.split(".")[0].isdigit()))
    return any(_is_in(name, module) for name in frozen)


def _is_rounded_away(step: Step, name: str) -> bool:
    """Whether a usual rate and a faint gradient make an update too small for full precision."""
    rates = [value for key, value in step.settings.items() if key.split(" ")[-1] == "lr"]
    if not rates or name not in step.gradients or name not in step.weights:
        return False
    weight, gradient = step.weights[name], step.gradients[name]
    is_faint = min(rates) ** 2 * gradient.squares < _FLOAT32_STEP**2 * weight.squares
    return is_faint and min(rates) > _LEAST_RATE and weight.dtype in ("float32", "float64")
