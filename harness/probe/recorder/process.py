"""The trainings of this process, as the hooks reach them."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from torch.nn import Module
from torch.optim import Optimizer

from ...protocol.messages import Point
from ...trace.events import INTERRUPT
from ..runtime import current, interrupts, sites
from ..runtime.barrier import safely
from ..runtime.patching import uncompiled
from ..state import device_rngs, identity
from ..state.inventory import Inventory
from .budget import Budget
from .looks import Looker, lookers
from .recorders import Recorders
from .steps import StepRecorder

T = TypeVar("T")


class _Process:
    def __init__(self) -> None:
        self.inventory = Inventory()
        self._lookers: list[Looker] = []
        self._looked = 0.0
        self.recorders = Recorders(self.inventory)

    def add(self, thing: object) -> None:
        self.inventory.add(thing)
        if isinstance(thing, Optimizer):
            self.recorders.optimizer_made()

    def note_call(self, module: Module) -> None:
        self.inventory.note_call(module)
        for training in self.recorders.existing:
            training.note_idle()

    def look(self, training: StepRecorder) -> None:
        """Date the files that have changed, and slow the training down if the plan says so."""
        self._lookers = self._lookers or ([] if training.rank else lookers())
        changes = [looker.look() for looker in self._lookers]
        if any(changes):
            training.saves.noticed(training.number - (not training.turn))
        if self._looked:
            time.sleep((current.plan.slowdown - 1) * (time.monotonic() - self._looked))
        self._looked = time.monotonic()

    def after_fork(self) -> None:
        self.recorders.after_fork()


_process, budget = _Process(), Budget()
recorders, inventory = _process.recorders, _process.inventory
device_rngs.find_weights = inventory.weights
os.register_at_fork(after_in_child=_process.after_fork)


def observe(action: Callable[..., T], *args: Any) -> T | None:
    """Call `action(training, *args)` behind the barrier, with the training under way."""
    if (only := recorders.only) and identity.TRIALS not in sys.modules:
        return safely(action, only, *args)
    return safely(_with_training, action, args)


def _with_training(action: Callable[..., T], args: tuple[Any, ...]) -> T:
    for training in recorders.current():
        result = action(training, *args)
    return result


def track(thing: object) -> None:
    safely(_process.add, thing)


#: The hooks tell `note_call` only of modules whose keys are not in it yet.
called = _process.inventory.called


def note_call(module: Module) -> None:
    safely(_process.note_call, module)


def first_model_line() -> str | None:
    """The user's line that built the oldest of the live modules."""
    entries = _process.inventory.entries[Module].values()
    return next((sites.describe(each.sites[0]) for each in entries if each.sites), None)


def step_returns() -> None:
    plan = current.plan
    if not (
        plan.interrupt_at or plan.stop_at or plan.stop_after_save or plan.looks or plan.seconds
    ):
        return
    training = observe(lambda training: training)
    if training is None:
        return
    if plan.looks:
        safely(_process.look, training)
    if safely(interrupts.is_due, training.number, training.rank, training.ranks):
        safely(interrupts.await_frameworks)
        safely(lambda: training.event(INTERRUPT, {"how": plan.interrupt}))
        # Not `safely`, since a planned exception must reach the script.
        interrupts.interrupt(training.number, training.ranks)
    last = safely(budget.last_step, training) if plan.seconds else plan.stop_at
    if last is not None and training.number >= last:
        safely(interrupts.wait_for_launcher, Point("stop"), training.ranks)
    first_save, wait = training.saves.first, plan.stop_after_save
    if first_save and wait is not None and training.number >= first_save + wait:
        safely(interrupts.wait_for_launcher, Point("stop"))


for _entry in (observe, track, note_call, step_returns):
    uncompiled(_entry, callees=True)
