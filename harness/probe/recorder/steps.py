"""Follows one training from step to step, and writes down what it sees."""

import threading
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim import Optimizer

from ...protocol.messages import AFTER_SAVE
from ...trace.events import (
    FALLBACK,
    IDLE,
    ITERATOR,
    LOAD,
    LOOP,
    METRICS,
    SAVE,
    D,
    Event,
    Fallback,
    Kind,
    Load,
    Loader,
    Metrics,
    Pass,
    Save,
    SavedFile,
)
from ...trace.fingerprint import gpu, table, tables, team
from ...trace.records import Step
from ...trace.tensors import Tensors
from ...trace.writer import TraceWriter
from ..runtime import current, guard, life, sites
from ..state import identity, kinds, loop, memory, numbers, rngs, settings
from ..state.inventory import Inventory
from ..state.kinds import Live
from ..state.sharding import is_zero, splits_layers
from ..state.tensors import Index, State, share_parameters
from .batches import BatchTracker, Digested
from .checkpoints import Contents
from .idle import IdleTensors
from .interventions import planned
from .saves import Saves

_PLAIN = frozenset(settings.PLAIN)
# Steps between two looks at the peak memory, which on a GPU takes as long as a small step.
_MEMORY_EVERY = 16


class StepRecorder:
    #: Whether its steps are other updates than those of a torch optimizer or `mark_step`.
    is_inferred = False
    #: Whether they count only if the run turns out to have none of those.
    is_tentative = False
    #: Whether only a little is recorded of the step under way.
    is_in_light_step = False

    def __init__(self, writer: TraceWriter, inventory: Inventory) -> None:
        self.trial = identity.trial()
        self.rank, self.ranks = 0, 1
        self._writer = writer
        self._inventory = inventory
        self._labels: dict[int | None, str] = {}
        self._memory = (0, 0)
        self._fallbacks: set[str] = set()
        #: The checkpoints that it has written itself, and whether it goes on from one.
        self._written: set[str] = set()
        self._is_resumed = False
        self._interventions = [] if self.is_tentative else planned(inventory)
        self.batches = BatchTracker(self._batch_used if self._interventions else None)
        self._begin(after_trial=False)

    def _begin(self, *, after_trial: bool) -> None:
        self.number = self.turn = 0
        self.saves = Saves(tells=not self.is_tentative)
        self._idle = IdleTensors(self._inventory.called)
        self._leader: weakref.ref[Optimizer] | None = None
        self._led_at = 0
        #: The thread that made the first step; None until then.
        self._thread: threading.Thread | None = None
        self._step: Step | None = None
        #: The names under which the last step was entered.
        self._entered_with: Index | None = None
        self._had_backward = False
        self._precisions: set[str] = set()
        self._writer.begin(after_trial=after_trial, inferred=self.is_inferred)

    def enter(self, moment: Literal["forward", "backward", "update"]) -> Step:
        """The step under way. The first call reads the state that enters it."""
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            self._precisions |= settings.autocast_precisions()
        if self._step is None:
            guard.wait_in_save(AFTER_SAVE)
            if current.plan.known_saves and not self._is_resumed:
                self._look_for_restored_weights()
            for each in self._interventions:
                each.entering(self._at)
            state = self._inventory.state()
            step = Step(entered=moment)
            kinds.read_entering(Live(self._inventory, state), step)
            self._step = step
            if state.names is not self._entered_with:
                self._entered_with = state.names
                self.note_idle(state.names)
            if settings.uses_tf32(state):
                self._precisions.add("tf32")
        if self._interventions and moment == "forward":
            self._computing()
        return self._step

    def forward(self, module: torch.nn.Module) -> None:
        self.enter("forward")

    def given(self, inputs: list[Tensor]) -> None:
        self.batches.given_to_model(inputs)

    def reported(self, metrics: Callable[[], Metrics]) -> None:
        self.event(METRICS, metrics())

    @property
    def under_way(self) -> Step:
        return self._step or self.enter("update")

    def note_idle(self, index: Index | None = None) -> None:
        if news := self._idle.news(index):
            self.event(IDLE, news)

    def evaluating(self) -> None:
        self.batches.evaluated()
        for each in self._interventions:
            each.evaluating(self._at)

    def backward(self, losses: list[Any]) -> Step:
        step = self.enter("backward")
        step.losses += losses
        # Forward passes before this one may have been an attack or a validation, in eval mode.
        step.eval_mode = settings.eval_mode(self._inventory.last_index())
        self._had_backward = True
        self.batches.trained()
        return step

    def before_update(self, optimizer: Optimizer, has_closure: bool) -> State | None:
        """Gives the state for `after_update`, unless a closure may still change it."""
        if not self._inventory.knows(optimizer):
            self._inventory.add(optimizer)
        step = self.enter("update")
        step.optimizer = type(
            vars(optimizer)["optim"] if is_zero(optimizer) else optimizer
        ).__name__
        if self._inventory.has_several_optimizers:
            state = self._inventory.state()
            if forerunners := state.forerunners(optimizer):
                kinds.OPTIMIZER_STATE.read(Live(self._inventory, state.without(forerunners)), step)
        return None if has_closure else self.gradients_ready(optimizer)

    def gradients_ready(self, optimizer: Optimizer) -> State:
        for each in self._interventions:
            each.updating(self._at, optimizer)
        step, state = self.under_way, self._inventory.state()
        live = Live(self._inventory, state, optimizer)
        if (
            state.names is not self._entered_with
            and tuple(step.weights_in) != state.names.weights.names
        ):
            # The optimizer was made, or a lazy module filled, after the forward pass began.
            kinds.read_tables(state, step, kinds.WEIGHTS, kinds.SIDE_STATE)
        for kind in kinds.BEFORE_UPDATE:
            kind.read(live, step)
        step.draws = not rngs.digests("torch").items() <= step.rng.items()
        return state

    def after_update(self, optimizer: Optimizer, state: State | None) -> None:
        if state is None or state.names.buffers.names:
            # The update changes weights in place, but a hook of it may replace a buffer.
            state = self._inventory.state()
        step = self.under_way
        weights = state.names.weights.among(state.found)
        if not self.is_inferred:
            team.note_update(weights[1])
        step.weights, step.buffers = tables(weights, state.names.buffers.among(state.found))
        precisions = self._precisions
        self._finish(step, counts=self._leads(optimizer))
        if step.entered == "backward":
            # The forward pass cannot be seen, so this is the last moment before the next one.
            self._computing(precisions)

    def mark(self, tables: dict[str, Mapping[str, Tensor]], losses: list[Any]) -> None:
        step = self.enter("update")
        step.optimizer = "mark_step"
        step.losses = losses or step.losses
        step.side_in = Tensors()
        for name, tensors in tables.items():
            setattr(step, name, table(tensors))
        self._finish(step, counts=True)

    def iterator_made(self, details: Loader) -> None:
        loader, label = details["loader"], details["label"]
        self._labels[loader] = label
        self._abandon_step()
        self.batches.restarted(loader)
        for each in self._interventions:
            each.iterator_made(self._at, label)
        begun: Pass = {**details, **rngs.read()}
        self.event(ITERATOR, begun)

    def first_fetch(self, loader: int) -> None:
        for each in self._interventions:
            each.first_fetch(self._at, self._labels.get(loader, ""))

    def fetched(self, loader: int, batch: Any) -> Any:
        for each in self._interventions:
            label = self._labels.get(loader, "")
            batch = each.fetched(self._at, label, self.batches.count(loader), batch)
        self.batches.fetched(loader, batch)
        return batch

    def wrote(self, value: object) -> None:
        for each in self._interventions:
            each.wrote(value)

    def saved(self, contents: Contents, file: SavedFile) -> Save:
        """Gives the details of the event."""
        # Another thread writes a state that was copied earlier, whatever the training is at by now.
        is_in_turn = threading.current_thread() is self._thread
        details: Save = {
            **self.saves.saved(contents, self._inventory.state(), self.number),
            **file,
            **rngs.read(),
            "mid_step": self._had_backward and is_in_turn,
            "passes": len(self._step.losses) if self._step and is_in_turn else 0,
            "where": sites.user_line(),
            "library_line": sites.library_line(),
        }
        self.event(SAVE, details)
        self._written.add(contents.id)
        if is_in_turn:
            self._abandon_step()
            for each in self._interventions:
                each.saved(self._at)
        return details

    def loaded(self, contents: Contents, path: str | None) -> None:
        held = contents.step_among(current.plan.known_saves) or 0
        # A restart from scratch may read back what it has just saved again.
        if held > self.number or (held and contents.digests and contents.id not in self._written):
            self._drop_trial_steps()
        if self.saves.loaded(contents) and self._thread is None:
            self._had_backward = False
            self._abandon_step()
            # A guess until the first step, so that what comes before it has the right number.
            self.number = self.saves.restored_step()
            for each in self._interventions:
                each.loaded(self._at)
        self.event(LOAD, Load(content=contents.id, path=path, where=sites.user_line()))

    def event(self, kind: Kind[D], details: D) -> None:
        self._writer.event(Event(kind, self.number, time.time(), details))

    @property
    def _at(self) -> tuple[int, int]:
        return self.number, self.turn

    def _drop_trial_steps(self) -> None:
        """Steps before a restart loads its checkpoint were a trial, such as an LR finder's."""
        if self._thread and not self._is_resumed:
            self.batches.take()
            self._interventions[:] = planned(self._inventory)
            self._begin(after_trial=True)

    def _look_for_restored_weights(self) -> None:
        """A load by a function that is not watched shows only in the weights."""
        weights = table(self._inventory.state().weights).digests
        # A restart from scratch comes by the same weights, but at their own step.
        if weights and (step := Saves().restored_step(weights)) > self.number:
            self._drop_trial_steps()
            self.number = step

    def _computing(self, precisions: set[str] | None = None) -> None:
        for each in self._interventions:
            each.computing(self._at, precisions or self._precisions)

    def _batch_used(self, batch: Digested, index: int) -> bool:
        label = self._labels.get(batch.loader, "")
        changes = [each.used(self._at, label, index, batch) for each in self._interventions]
        return any(changes)

    def _abandon_step(self) -> None:
        """Forward passes that led to no backward pass were not training: validation, a dry run."""
        if self._step is not None and not self._had_backward and not self._step.optimizer:
            self._step = None
            self.batches.take()

    def _leads(self, optimizer: Optimizer) -> bool:
        """The optimizer that steps first sets the count, until it is dropped or replaced."""
        leader = self._leader() if self._leader else None
        if leader is not None and leader is not optimizer:
            is_newer = self._inventory.is_newer(optimizer, than=self._led_at)
            if not (is_newer and share_parameters(leader, optimizer)):
                return False
        self._leader, self._led_at = weakref.ref(optimizer), self._inventory.clock
        return True

    def _finish(self, step: Step, counts: bool) -> None:
        if not self._had_backward:
            self.batches.trained()
        if self._thread is None:
            self._start(step)
        self.number += counts
        self.turn = 0 if counts else self.turn + 1
        step.number, step.turn, step.time = self.number, self.turn, time.time()
        step.batches, step.precisions = self.batches.take(), sorted(self._precisions)
        if not _PLAIN.issuperset(map(type, (*step.losses, step.gradient_scale))):
            step.losses = numbers.kept(step.losses)
            step.gradient_scale = numbers.kept(step.gradient_scale)
        if not _PLAIN.issuperset(map(type, step.settings.values())):
            step.settings = {name: numbers.kept(value) for name, value in step.settings.items()}
        if self.number < _MEMORY_EVERY or not self.number % _MEMORY_EVERY:
            self._memory = memory.peaks()
        step.memory, step.gpu_memory = self._memory
        self._writer.step(step)
        for reason in set(gpu.failures.values()) - self._fallbacks if gpu.failures else ():
            self._fallbacks.add(reason)
            self.event(FALLBACK, Fallback(reason=reason))
        self.saves.stepped(self.number, step.weights.digests)
        self._step, self._had_backward, self._precisions = None, False, set()
        for each in self._interventions:
            each.stepped(self._at)

    def _start(self, step: Step) -> None:
        self._thread = threading.current_thread()
        life.began_to_train()
        weights, optimizer = step.weights_in.digests, step.optimizer_in.digests
        self.number = self.saves.restored_step(weights, optimizer)
        self._is_resumed = self.number > 0
        self.rank, self.ranks = identity.rank_and_ranks()
        name = identity.training_name(self.trial)
        state = self._inventory.state()
        layers = {"splits_layers": True} if splits_layers(state.weights, state.modules) else {}
        environment = identity.environment(state.weights.values())
        self._writer.identify(name, self.rank, self.ranks, environment | layers)
        self.event(LOOP, loop.describe(self._inventory.live(torch.nn.Module)))
