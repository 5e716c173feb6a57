"""Registers each library's patches when it is imported. Until then they cost next to nothing."""

import functools
import importlib
import json
import os
from types import ModuleType

from ..protocol import cluster
from ..protocol.folder import NO_RUN
from ..protocol.plan import Plan
from ..protocol.reach import IGNORED
from ..trace.evidence import Evidence
from .runtime import current, guard, life, registry
from .runtime.imports import when_imported

#: For each library, the modules in hooks/ whose `PATCHES` bear on it.
HOOKS = {
    "os": ["children", "exits"],
    "random": ["random"],
    "numpy.random": ["numpy"],
    "torch": ["torch_internals", "torch", "loaders", "storage", "updates"],
    "safetensors.torch": ["safetensors"],
    "safetensors.numpy": ["native_files"],
    "h5py": ["native_files"],
    "keras.src.backend.torch": ["keras"],
    "ignite.engine": ["ignite"],
    "lightning.pytorch": ["lightning"],
    "pytorch_lightning": ["lightning"],
    "ray": ["ray"],
}

_registered: set[str] = set()


def start(folder: str) -> None:
    os.environ.update(json.loads(os.environ.pop(IGNORED, "{}")))
    if folder != NO_RUN:
        current.join(folder)
    for library, names in HOOKS.items():
        for name in names:
            when_imported(library, functools.partial(_register, name))
    if cluster.VARIABLE in os.environ:
        when_imported("ray", functools.partial(_register, "ray_cluster"))
    if folder != NO_RUN:
        _follow_plan()
    if learner := os.environ.pop("TRAINING_HARNESS_LEARNER", None):
        from .runtime.prologue import Prologue

        Prologue(*json.loads(learner)).follow()
    life.show_presence()


def join_from_fork(folder: str) -> None:
    """For a fork of a process that was started with no run."""
    current.join(folder)
    registry.print_history()
    _follow_plan()


def _follow_plan() -> None:
    guard.install()
    if current.plan.moved:
        from .runtime import moved

        moved.follow(*current.plan.moved)
    if current.plan.tells_imports:
        from .runtime import origins

        origins.follow()
    if current.plan.surveys:
        from .hooks import parsers

        registry.register(parsers.PATCHES)
        life.training_listeners.append(parsers.note_own_code)
    if _is_replay(current.plan):
        from .replay import choice

        choice.follow(current.plan)
    if current.plan.inspects:
        from .inspection import start

        when_imported("torch", start.inspect)


def _is_replay(plan: Plan) -> bool:
    changes = (plan.pins, plan.stage, plan.deterministic, plan.perturbation, plan.restore_from)
    return any((*changes, plan.keep, plan.watch, plan.stop_unlike, plan.follow is not None))


def _register(name: str, _: ModuleType) -> None:
    # The hooks themselves may need what is missing.
    if name not in _registered and Evidence.STEPS not in current.lost:
        _registered.add(name)
        registry.register(importlib.import_module(f"{__package__}.hooks.{name}").PATCHES)
