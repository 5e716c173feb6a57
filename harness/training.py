"""The declaration of a training: how to start and restart it. Also makes its runs."""

import contextlib
import inspect
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from .arguments import is_number, require_whole
from .errors import NoVerdict, UsageError
from .launch import forkserver
from .launch.cluster import active_cluster
from .launch.command import Command, Words, fill
from .launch.counting import Counting
from .launch.evidence import output_end, require_fresh_start, require_sound, uncounted_phase
from .launch.functions import command_calling
from .launch.job import Job, OnWait
from .launch.launcher import launch
from .launch.metrics import read_metrics
from .launch.run import Run
from .launch.used import report_use
from .masking import masked_words, remember
from .outputs.files import secure
from .protocol.plan import Plan


@dataclass(frozen=True, eq=False, repr=False)
class Training:
    """A command, or a module-level function, that trains with PyTorch. See docs/reference.md."""

    command: Words | Callable[..., object]
    _: KW_ONLY
    #: The command for a restart, if it is not the same one.
    resume_command: Words | None = None
    #: Short for a `resume_command` of the same command plus these arguments.
    resume_args: Words | None = None
    #: A glob pattern that narrows the choice of `{checkpoint}`.
    checkpoint: str | None = None
    cwd: str | os.PathLike[str] | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    #: What `{device}` becomes. Without one, those braces stay as they are.
    device: str | None = None
    #: What `{seed}` becomes. Baselines try further seeds.
    seed: int = 0
    #: Stop each run after this step.
    steps: int | None = None
    #: A whole run ends at this step. One that does not gives no pass, whatever its exit status.
    expected_steps: int | None = None
    #: A JSON object of final metrics that the script writes, as in "{dir}/metrics.json".
    metrics_file: str | os.PathLike[str] | None = None
    #: Seconds for one run.
    timeout: float | None = None
    #: Turn torch's deterministic algorithms on in the runs.
    deterministic: bool = False
    #: Start a new interpreter for each run, instead of forking one that has torch loaded.
    cold: bool = False
    #: More modules for that one to load. Then the Python scripts that a run starts are forked too.
    preload: Sequence[str] = ()
    #: What a run asks of a Ray cluster, as in {"CPU": 4, "GPU": 2}. The default is one CPU, and
    #: one GPU if `device` is "cuda".
    resources: Mapping[str, float] = field(default_factory=dict)
    #: Give each run a private copy-on-write view of the working folder.
    isolate: bool = False
    #: Run the code of this git commit, with the working tree's untracked files beside it. With
    #: "." it is the working tree's, run in the same way.
    commit: str | None = None

    def __post_init__(self) -> None:
        if self.resume_command is not None and self.resume_args is not None:
            raise UsageError("Give either a command for the restart or arguments for it, not both.")
        for name in ("steps", "expected_steps"):
            if getattr(self, name) is not None:
                require_whole(name, getattr(self, name))
        require_whole("seed", self.seed, 0)
        if not isinstance(self.env, Mapping):
            raise UsageError(f'env takes values by name, as in {{"A": "1"}}, not {self.env!r}.')
        if self.timeout is not None and not (is_number(self.timeout) and self.timeout > 0):
            raise UsageError(f"timeout must be a positive number of seconds, not {self.timeout!r}.")
        if not isinstance(self.resources, Mapping) or not all(
            isinstance(name, str) and is_number(amount) and 0 <= amount < math.inf
            for name, amount in self.resources.items()
        ):
            raise UsageError(
                f'resources must be amounts by name, as in {{"GPU": 2}}, not {self.resources!r}.'
            )
        if isinstance(self.preload, str):
            raise UsageError(f"preload takes a list of modules, as in [{self.preload!r}].")
        if command_of(self).mentions("checkpoint"):
            raise UsageError(
                "{checkpoint} has no value at the first start. Put it into the restart's "
                "command or arguments."
            )
        for command in (command_of(self), command_of(self, restart=True)):
            remember(command.words, {**os.environ, **command.variables})

    def __repr__(self) -> str:
        # pytest shows it with a failure.
        words = masked_words(command_of(self).words)
        return f"<Training {' '.join(words)}>"

    def on(self, device: str) -> "Training":
        """The same training with `device` for `{device}`."""
        return replace(self, device=device)

    def run(self) -> Run:
        """The uninterrupted run, which is made once and shared by all checks of this object.

        Raises NoVerdict if it failed, recorded nothing or ended early.
        """
        __tracebackhide__ = True
        return shared_run(self)


_shared: WeakKeyDictionary[Training, Run] = WeakKeyDictionary()
_inspected: WeakKeyDictionary[Training, Run] = WeakKeyDictionary()
_counting: WeakKeyDictionary[Training, Counting] = WeakKeyDictionary()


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
    elif (earlier := _shared[training]).was_preloaded and forkserver.is_only_torch():
        _shared[training] = new_run(training, "run", slot=earlier.slot)
        require_fresh_start(earlier, _shared[training])
    report_use(_shared[training])
    return require_evidence(training, _shared[training], "the run")


def inspected_run(training: Training) -> Run:
    """The audit's own run, whatever has become of it. No other check pays for its inspectors."""
    if training not in _inspected:
        _inspected[training] = new_run(training, "audit", Plan(inspects=True))
    report_use(_inspected[training])
    return _inspected[training]


def adopt_run(training: Training, run: Run, inspected: Run | None, *, like: Training) -> None:
    """Let runs of `like` serve as the shared and the inspected run of a training that equals it."""
    _shared[training], _counting[training] = run, _counting[like]
    if inspected:
        _inspected[training] = inspected


def looked_at_run(training: Training) -> Run | None:
    """The shared run, if it has been made, and has dated its files as it went."""
    run = _shared.get(training)
    return run if run and run.plan.looks else None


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
        isolate=training.isolate,
        commit=training.commit,
        is_restart=restart,
        cold=training.cold,
        # A module that is loaded ahead would be the working tree's.
        preload=() if training.commit else training.preload,
        **options,
    )
    counting = _counting.setdefault(training, Counting())
    run = counting.run(job, lambda job: _launch(training, job, on_wait))
    run.plan = job.plan
    secure(run)
    report_use(run)
    if training.metrics_file:
        # Now, since the next run may write to the same place.
        manifest = run.trace.manifest
        name = fill(os.fspath(training.metrics_file), {"dir": str(run.directory)})
        path = Path(manifest.cwd, name).resolve()
        if run.changes.exists() and not path.is_relative_to(run.directory):
            with contextlib.suppress(ValueError):
                path = run.changes / path.relative_to(Path(manifest.cwd).resolve())
        run.filed_metrics = read_metrics(path, manifest.started)
    return run


def require_evidence(training: Training, run: Run, title: str, *, complete: bool = True) -> Run:
    """Give `run` back, or raise NoVerdict if it is unsound or misses the expected steps."""
    __tracebackhide__ = True
    require_sound(run, title, complete=complete)
    if complete and (shortfall := _shortfall(training, run)):
        raise NoVerdict(f"{title} {shortfall}")
    return run


def _launch(training: Training, job: Job, on_wait: OnWait) -> Run:
    if (cluster := active_cluster()) is None:
        return launch(job, on_wait)
    if training.commit:
        raise UsageError("Other commits cannot run on a cluster. Leave out --ray-address.")
    if training.isolate:
        raise UsageError(
            "Runs on a cluster cannot be isolated, and leave this machine's working folder alone "
            "anyway. Leave out --isolate."
        )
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
