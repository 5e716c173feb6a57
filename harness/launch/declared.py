"""Makes the runs of a declared training, here or on a cluster."""

from __future__ import annotations

import inspect
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ..errors import NoVerdict
from ..trace.plan import Plan
from .cluster import active_cluster
from .command import Command, fill
from .evidence import output_end, problem_with, uncounted_phase
from .functions import command_calling
from .job import Job, OnWait
from .launcher import launch
from .metrics import read_metrics
from .run import Run

if TYPE_CHECKING:
    from ..training import Training

_shared: WeakKeyDictionary[Training, Run] = WeakKeyDictionary()


def command_of(training: Training, *, restart: bool = False) -> Command:
    if restart and training.resume_command is not None:
        command = Command.parse(training.resume_command)
    elif callable(training.command):
        command = command_calling(training.command, restart)
    else:
        command = Command.parse(training.command)
    command = command.plus(training.resume_args or ()) if restart else command
    variables = {name: str(value) for name, value in training.env.items()}
    command = replace(command, variables=variables | dict(command.variables))
    device = training.device or ("cpu" if callable(training.command) else None)
    return command.filled({"seed": str(training.seed)} | ({"device": device} if device else {}))


def shared_run(training: Training, slot: int = 0) -> Run:
    __tracebackhide__ = True
    if training not in _shared:
        _shared[training] = new_run(training, "run", slot=slot)
    return verified(training, _shared[training], "the run")


def other_slot(training: Training) -> int:
    """The slot in which a run gets another hash seed than the shared one."""
    return 1 - _shared[training].slot if training in _shared else 1


def new_run(
    training: Training,
    label: str,
    plan: Plan = Plan(),  # noqa: B008 (frozen)
    *,
    restart: bool = False,
    on_wait: OnWait = lambda point, folder: False,
    **options: Any,
) -> Run:
    """One more run, whatever becomes of it. `options` are further fields of its `Job`."""
    stop_at = min(filter(None, (plan.stop_at, training.steps)), default=None)
    job = Job(
        command=command_of(training, restart=restart),
        label=label,
        plan=replace(plan, stop_at=stop_at, deterministic=training.deterministic),
        cwd=None if training.cwd is None else os.fspath(training.cwd),
        timeout=training.timeout,
        cold=training.cold,
        preload=training.preload,
        **options,
    )
    run = _launch(training, job, on_wait)
    if training.metrics_file:
        # Now, since the next run may write to the same place.
        manifest = run.trace.manifest
        name = fill(os.fspath(training.metrics_file), {"dir": str(run.directory)})
        run.filed_metrics = read_metrics(Path(manifest.cwd, name), manifest.started)
    return run


def verified(training: Training, run: Run, title: str, *, complete: bool = True) -> Run:
    """`run`, if it can serve as evidence."""
    __tracebackhide__ = True
    if problem := problem_with(run, complete=complete) or (complete and _shortfall(training, run)):
        raise NoVerdict(f"{title} {problem}")
    return run


def _launch(training: Training, job: Job, on_wait: OnWait) -> Run:
    if (cluster := active_cluster()) is None:
        return launch(job, on_wait)
    # What is preloaded is meant for this machine, and other runs' traces are here only.
    plan, cold = replace(job.plan, stop_unlike=None), job.cold or bool(job.preload)
    job = replace(job, plan=plan, cold=cold, preload=())
    gpus = {"GPU": 1} if (training.device or "").startswith("cuda") else {}
    module = sys.modules[training.command.__module__] if callable(training.command) else None
    source = Path(inspect.getfile(module)) if module else None
    return cluster.launch(job, on_wait, {"CPU": 1, **gpus, **training.resources}, source)


def _shortfall(training: Training, run: Run) -> str | None:
    if training.expected_steps is None or run.trace.manifest.ending == "stopped":
        return None
    for each in run.trace.last_attempts:
        if each.last_step != training.expected_steps:
            return (
                f"ended at step {each.last_step}, and {training.expected_steps} steps were "
                f"expected{uncounted_phase(run)}{output_end(run)}"
            )
    return None
