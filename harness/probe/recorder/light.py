"""Records a little of each step, and leaves only some to the full recorder."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal

from torch import Tensor
from torch.amp import GradScaler
from torch.nn import Module
from torch.optim import Optimizer

from ...trace.events import D, Kind, Loader, Metrics, Save, SavedFile
from ...trace.fingerprint import table
from ...trace.fingerprint.transfer import is_on_host
from ...trace.light_writer import LightWriter
from ...trace.records import Step
from ...trace.tensors import NO_TENSORS
from ..runtime import current
from ..runtime.keys import key_of
from ..state import rngs
from ..state.inventory import Inventory
from ..state.numbers import promised
from ..state.tensors import State
from . import cadence, ends
from .backlog import Backlog, Inputs, digested
from .cadence import is_full
from .checkpoints import Contents
from .steps import StepRecorder
from .watched import Groups, Watched, marked

# So many further steps in FULL_EVERY may be full because something is new in them.
_MOST_NEWS = 16
# Forward passes that no step follows would pile up.
_MOST_INPUTS = 10_000


class LightRecorder(StepRecorder):
    """The step under way is a light one if it is `_light`, which all of them share."""

    def __init__(self, writer: LightWriter, inventory: Inventory) -> None:
        self._light_writer = writer
        self._backlog = Backlog(writer)
        self._light = Step()
        self._inputs: list[Inputs] = []
        self._rates: list[Any] = []
        self._scale: Any = 0.0
        self._is_in_eval_mode = False
        super().__init__(writer, inventory)

    def _begin(self, *, after_trial: bool) -> None:
        self._backlog.flush()
        self._backlog = Backlog(self._light_writer)
        super()._begin(after_trial=after_trial)
        #: The step of the last checkpoint, and whether something else calls for a full step.
        self._saved, self._is_due = 0, True
        #: The models that were called, each with its mode, and how often news has counted.
        self._modes: set[tuple[int, bool]] = set()
        self._news = 0
        #: By the optimizer's key, and for `mark_step`.
        self._watched: dict[int, tuple[weakref.ref[Optimizer], Watched]] = {}
        self._marked: Watched | None = None
        self._scaler: weakref.ref[GradScaler] | None = None
        self._stride = 1
        self._last_full = Step()
        #: The last step's optimizer, until the state after that step has been read.
        self._unread: weakref.ref[Optimizer] | None = None
        self._reported = -1

    def enter(self, moment: Literal["forward", "backward", "update"]) -> Step:
        step = self._step
        if step is None:
            is_due = self._is_due or self.number + 1 == current.plan.stop_at
            self.is_in_light_step = not (is_due or is_full(self.number, self.turn, self._saved))
            if self.is_in_light_step:
                step = self._step = self._light
                step.losses, step.optimizer = [], ""
                self._inputs, self._is_in_eval_mode = [], False
        return self._light if self.is_in_light_step else super().enter(moment)

    def forward(self, module: Module) -> None:
        is_training = module.training
        if (mode := (key_of(module), is_training)) not in self._modes:
            # A new model, or one that has been left in eval mode.
            self._modes.add(mode)
            self._note_news()
        self.enter("forward")
        self._is_in_eval_mode |= not is_training

    def given(self, inputs: list[Tensor]) -> None:
        if self._step is not self._light:
            super().given(inputs)
        elif len(self._inputs) < _MOST_INPUTS:
            self._inputs.append(digested(inputs))

    def backward(self, losses: list[Any]) -> Step:
        if (step := self._step or self.enter("backward")) is not self._light:
            return super().backward(losses)
        step.losses += losses
        self._had_backward = True
        return step

    def before_update(self, optimizer: Optimizer, has_closure: bool) -> State | None:
        step, known = self._step or self.enter("update"), self._watched.get(key_of(optimizer))
        if step is self._light and not (known and known[0]() is optimizer):
            # Only a full step tells what an optimizer holds.
            self._step, self._is_due = None, True
            self.enter("update").losses = step.losses
        if self._step is not self._light:
            return super().before_update(optimizer, has_closure)
        step.optimizer = "light"
        return None if has_closure else self.gradients_ready(optimizer)

    def gradients_ready(self, optimizer: Optimizer) -> Any:
        if self._step is not self._light:
            return super().gradients_ready(optimizer)
        self._rates = rates = []
        for group in optimizer.param_groups:
            rate = group.get("lr")
            if type(rate) is float or (rate := promised(rate)) is not None:
                rates.append(rate)
        if self._scaler:
            self._scale = promised(getattr(self._scaler(), "_scale", None)) or 0.0
        return None

    def after_update(self, optimizer: Optimizer, state: State | None) -> None:
        step, groups = self._step or self.enter("update"), optimizer.param_groups
        key = key_of(optimizer)
        if step is self._light:
            self._unread, watched = self._watched[key]
            self._finish_light(watched, groups, self._leads(optimizer))
            return
        self._backlog.flush()
        super().after_update(optimizer, state)
        self._unread = weakref.ref(optimizer)
        self._watched = {key: each for key, each in self._watched.items() if each[0]() is not None}
        weights = self._inventory.state().weights
        self._watched[key] = self._unread, self._after_full(step, weights, groups)

    def mark(self, tables: dict[str, Mapping[str, Tensor]], losses: list[Any]) -> None:
        self._is_due |= not self._marked
        step, weights = self.enter("update"), tables.get("weights", {})
        groups, self._unread = marked(weights), None
        if step is self._light and self._marked:
            step.losses, step.eager, self._rates = losses or step.losses, [], []
            self._finish_light(self._marked, groups, counts=True)
            return
        if step is self._light:
            self._step = None
            step = self.enter("update")
        self._backlog.flush()
        super().mark(tables, losses)
        self._marked = self._after_full(step, weights, groups)

    def iterator_made(self, details: Loader) -> None:
        if details["loader"] not in self._labels:
            # Only a full step tells which loader it trains on.
            self._note_news()
        super().iterator_made(details)

    def reported(self, metrics: Callable[[], Metrics]) -> None:
        """Not what a framework reports at every step: to read that would wait for the device."""
        is_routine, self._reported = self._reported == self.number - 1, self.number
        if self._last_full.number == self.number or not is_routine:
            super().reported(metrics)

    def saved(self, contents: Contents, file: SavedFile) -> Save:
        self._backlog.flush()
        self._date(contents)
        details = super().saved(contents, file)
        if details["holds_weights"] or details["holds_optimizer"]:
            # An older state, such as the best one so far, is not what a restart goes on from.
            self._saved = max(details["holds_step"], self._saved)
        return details

    def loaded(self, contents: Contents, path: str | None) -> None:
        if contents.is_model and self._news < _MOST_NEWS:
            # It may be the best model, which is about to replace the last one.
            self.end()
            self._note_news()
        super().loaded(contents, path)

    def event(self, kind: Kind[D], details: D) -> None:
        self._backlog.flush()
        super().event(kind, details)

    def end(self) -> None:
        """This may be the last chance to write what is waiting, and to read the state."""
        self._backlog.flush()
        optimizer = self._unread() if self._unread else None
        # A forward pass since the last step has moved the buffers.
        if optimizer is None or self._step is not None:
            return
        self._unread, state = None, None
        # The script may have taken its model apart, or its process group.
        with contextlib.suppress(Exception):
            state = self._state_left_by(optimizer)
        if state:
            self._light_writer.end_state(state)

    def _state_left_by(self, optimizer: Optimizer) -> Step | None:
        few = self._watched[key_of(optimizer)][1].few(optimizer.param_groups)
        if not few or sorted(few.digests) != sorted(self._backlog.history[-1][1]):
            return None
        state, full = self._inventory.state(), self._last_full
        # Not what the script has made since, such as a model to load a checkpoint into.
        weights, buffers, side = (
            {name: own[name] for name in known if name in own}
            for own, known in (
                (state.weights, full.weights),
                (state.buffers, full.buffers),
                (state.side, full.side_in),
            )
        )
        if len(weights) < len(full.weights):
            return None
        known = {column.name: column for column in full.optimizer_in.layout}
        moments = table({name: t for name, t in state.optimizer.items() if name in known})
        return Step(
            weights=table(weights),
            buffers=table(buffers),
            # ZeRO's are marked as parts.
            optimizer_in=moments.under(tuple(known[name] for name in moments)),
            side_in=table(side),
            **rngs.read(),
        )

    def _note_news(self) -> None:
        self._news += 1
        self._is_due |= self._news <= _MOST_NEWS

    def _after_full(self, step: Step, weights: Mapping[str, Tensor], groups: Groups) -> Watched:
        inventory, watched, before = (
            self._inventory,
            Watched(step, weights, groups),
            self._last_full,
        )
        self._is_due, self._last_full = False, step
        if not before.number:
            # A restart within the recording goes on with the count of its checkpoint.
            self._saved = step.number - 1
        elif step.number > before.number:
            seconds = (step.time - before.time) / (step.number - before.number)
            self._stride = cadence.stride(watched.reading_time, seconds)
        if not self.number % cadence.FULL_EVERY:
            self._news = 0
            live = set(map(key_of, inventory.live(Module)))
            self._modes = {mode for mode in self._modes if mode[0] in live}
        self._backlog.is_on_device = not all(map(is_on_host, weights.values()))
        self._backlog.remember(self.number, watched.watch, step.weights)
        scalers = (each for each in inventory.live(GradScaler) if each.is_enabled())
        self._scaler, self._scale = next(map(weakref.ref, scalers), None), 0.0
        trained = inventory.last_index().modules().values()
        ends.watch([*trained, *inventory.live(Optimizer)], self.end)
        return watched

    def _finish_light(self, watched: Watched, groups: Groups, counts: bool) -> None:
        self.number = number = self.number + counts
        self.turn = turn = 0 if counts else self.turn + 1
        if number % self._stride and (number - self._saved) % self._stride:
            weights = watched.few(groups)
        elif (weights := watched.whole(groups)) is NO_TENSORS:
            self._note_news()
        now, losses = time.time(), self._light.losses
        given = self._rates, self._scale, self._inputs, self._is_in_eval_mode
        self._backlog.add(now, (number, turn, now, losses, *given, watched.watch, weights))
        # The next fetch begins a new series, as after a step that has used its batches.
        self.batches.evaluated()
        self._step, self._had_backward = None, False

    def _date(self, contents: Contents) -> None:
        """Find the step that a save holds by the few weights, since not all are known."""
        saved = set(contents.digests.values())
        history = reversed(self._backlog.history.copy())
        step = next((at for at, few in history if any(few) and saved.issuperset(few)), None)
        if step not in (None, self.number) or threading.current_thread() is not self._thread:
            self.saves.know_only(step or self.number, tuple(saved) if step else ())
        elif self._last_full.position == self._at:
            self.saves.know_only(self.number, self._last_full.weights.digests)
        else:
            weights = self._inventory.state().weights
            may_hold = step or contents.is_model or contents.has_all_shapes_of(weights.values(), ())
            self.saves.know_only(self.number, table(weights).digests if may_hold else ())
