"""Finds where in one recording another takes up the training.

A process that is recorded on its own knows no earlier saves, so it counts its steps from 1.
"""

import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..checkpoints.discovery import Checkpoint
from ..compare.align import Group, rows
from ..launch.run import Run
from ..trace.events import LOAD, SAVE, Event, Load
from ..trace.light import LightStep, digest_of
from ..trace.reader import Trace, TrainingTrace


def origin(resumed: Trace, continuous: Trace) -> Checkpoint | None:
    """The checkpoint that `resumed` starts from, if it holds one of the other's steps."""
    if len({each.identity.name for each in (*resumed.trainings, *continuous.trainings)}) > 1:
        return None
    ours, theirs = resumed.last_attempts[0], continuous.last_attempts[0]
    if theirs.first_step > ours.first_step:
        return None
    loads = foreign_loads(ours, theirs)
    loaded = {load.details["content"] for load in loads}
    events = (each for each in continuous.stream(SAVE) if each.details["content"] in loaded)
    saves = [each.details for each in sorted(events, key=lambda each: each.time)]
    # A script may load a teacher or its best weights too. Those that it trains tell which is which.
    held = ours.first_step - 1 or _step_with(resumed.last_attempts, continuous.last_attempts)
    found = [
        (save, load.details["path"] or save["path"])
        for load in loads
        for save in saves
        if save["content"] == load.details["content"] and save["holds_step"]
    ]
    full = [(s["holds_optimizer"], s["holds_step"]) for s, _ in found if s["holds_weights"]]
    step = held or max(full, default=(False, 0))[1]
    if step < theirs.first_step:
        return None
    own = [(save, path) for save, path in found if save["holds_step"] == step]
    paths = [path for _, path in own] or [load.details["path"] for load in loads[-1:]]
    return Checkpoint(_place(paths), step, tuple(save for save, _ in own))


def foreign_loads(ours: TrainingTrace, theirs: TrainingTrace) -> list[Event[Load]]:
    """What only the first read before its first step: not the data, nor a common starting point."""
    common = {e.details["content"] for e in theirs.events(LOAD) if e.time <= theirs.started}
    early = (event for event in ours.events(LOAD) if event.time <= ours.started)
    return [event for event in early if event.details["content"] not in common]


def counted_from(run: Run, step: int) -> Run:
    """`run`, numbered so that its first step is the one after `step`."""
    shift = step + 1 - run.trace.last_attempts[0].first_step
    if not shift:
        return run
    shifted = replace(run)
    shifted.trace = _ShiftedTrace(run.trace, shift)
    return shifted


def _place(paths: list[str | None]) -> Path:
    """The file, or the folder of a checkpoint that is in several."""
    known = [path for path in paths if path]
    return Path(os.path.commonpath(known) if known else "a checkpoint")


def _step_with(resumed: Group, continuous: Group) -> int:
    """The step that left `continuous` with the other's first weights; 0 if it began with them."""
    weights = next(rows(resumed))[0].weights_in.digests
    first = continuous[0].first_step
    last, final = first - 1, None
    for step, *_ in rows(continuous) if weights else ():
        if step.number > last and step.weights_in.digests == weights:
            return 0 if step.number == first else step.number - 1
        last, final = step.number, step.weights
    return last if final and final.digests == weights else _light_step_with(resumed, continuous)


def _light_step_with(resumed: Group, continuous: Group) -> int:
    """The same among light steps. A few weights may stand still, so only one step may have them."""
    if not continuous[0].is_light:
        return 0
    weights = next(resumed[0].steps()).weights_in
    digest = functools.cache(lambda names: digest_of(names, weights))
    found = [
        step.number
        for step in continuous[0].every_step()
        if isinstance(step, LightStep) and not step.turn
        if step.few is not None and step.few == digest(step.watch.few)
        if step.whole in (None, digest(step.watch.names))
    ]
    return found[0] if len(found) == 1 else 0


class _Shifted(TrainingTrace):
    def __init__(self, training: TrainingTrace, shift: int) -> None:
        vars(self).update(vars(training))
        self.shift = shift
        self.first_step, self.last_step = training.first_step + shift, training.last_step + shift

    def _events(self, kind: str | None) -> Iterator[Event[Any]]:
        return (_shifted(event, self.shift) for event in super()._events(kind))


class _ShiftedTrace(Trace):
    def __init__(self, trace: Trace, shift: int) -> None:
        vars(self).update(vars(trace))
        self._trace, self._shift = trace, shift
        self.trainings = [_Shifted(training, shift) for training in trace.trainings]

    def stream(self, kind: str | None, rank: int | None = None) -> Iterator[Event[Any]]:
        return (_shifted(event, self._shift) for event in self._trace.stream(kind, rank))


def _shifted(event: Event[Any], shift: int) -> Event[Any]:
    held = {"holds_step": event.details["holds_step"] + shift} if SAVE.matches(event) else {}
    return event._replace(step=event.step + shift, details=event.details | held)
