"""The declaration of a training: how to start it, restart it and read its results."""

import inspect
import json
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

from .errors import NoVerdict, UsageError
from .launch.cluster import active_cluster
from .launch.command import Command, Words, fill
from .launch.job import Job, OnWait
from .launch.launcher import launch
from .launch.metrics import read_metrics
from .launch.run import Run
from .trace.plan import Plan

_CALL = Path(__file__).parent / "launch" / "call.py"
_PLACEHOLDERS = {"directory": "{dir}", "port": "{port}", "device": "{device}", "seed": "{seed}"}


@dataclass(frozen=True, eq=False)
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
    metrics_file: str | None = None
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
    _shared: list[Run] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.resume_command is not None and self.resume_args is not None:
            raise UsageError("Give either a command for the restart or arguments for it, not both.")
        for name in ("steps", "expected_steps"):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < 1):
                raise UsageError(f"{name} must be a whole number from 1 up, not {value!r}.")
        if self.timeout is not None and not self.timeout > 0:
            raise UsageError(f"timeout must be a positive number of seconds, not {self.timeout!r}.")
        if not isinstance(self.resources, Mapping) or not all(
            isinstance(name, str) and type(amount) in (int, float) and 0 <= amount < math.inf
            for name, amount in self.resources.items()
        ):
            raise UsageError(
                f'resources must be amounts by name, as in {{"GPU": 2}}, not {self.resources!r}.'
            )
        if isinstance(self.preload, str):
            raise UsageError(f"preload takes a list of modules, as in [{self.preload!r}].")
        if self.parsed().mentions("checkpoint"):
            raise UsageError(
                "{checkpoint} has no value at the first start. Put it into the restart's "
                "command or arguments."
            )
        self.parsed(restart=True)

    def on(self, device: str) -> "Training":
        """The same training with `device` for `{device}`."""
        return replace(self, device=device)

    def run(self, *, slot: int = 0) -> Run:
        """The uninterrupted run, which is made once and shared by all checks of this object.

        Raises NoVerdict if it failed, recorded nothing or ended early.
        """
        __tracebackhide__ = True
        if not self._shared:
            self._shared.append(self.launch("run", slot=slot))
        return self.verified(self._shared[0], "the run")

    @property
    def other_slot(self) -> int:
        """For the checks: the slot in which a run gets another hash seed than the shared one."""
        return 1 - self._shared[0].slot if self._shared else 1

    def parsed(self, *, restart: bool = False) -> Command:
        if restart and self.resume_command is not None:
            command = Command.parse(self.resume_command)
        elif callable(self.command):
            command = _call(self.command, restart)
        else:
            command = Command.parse(self.command)
        command = command.plus(self.resume_args or ()) if restart else command
        command = replace(command, variables={**self.env, **command.variables})
        device = self.device or ("cpu" if callable(self.command) else None)
        return command.filled({"seed": str(self.seed)} | ({"device": device} if device else {}))

    def launch(
        self,
        label: str,
        plan: Plan = Plan(),  # noqa: B008 (frozen)
        *,
        restart: bool = False,
        on_wait: OnWait = lambda point, folder: False,
        **job: Any,
    ) -> Run:
        """For the checks: one more run, whatever becomes of it."""
        stop_at = min(filter(None, (plan.stop_at, self.steps)), default=None)
        run = self._launch(
            Job(
                command=self.parsed(restart=restart),
                label=label,
                plan=replace(plan, stop_at=stop_at, deterministic=self.deterministic),
                cwd=None if self.cwd is None else os.fspath(self.cwd),
                timeout=self.timeout,
                cold=self.cold,
                preload=self.preload,
                **job,
            ),
            on_wait,
        )
        if self.metrics_file:
            # Now, since the next run may write to the same place.
            manifest = run.trace.manifest
            path = Path(manifest.cwd, fill(self.metrics_file, {"dir": str(run.directory)}))
            run.filed_metrics = read_metrics(path, manifest.started)
        return run

    def verified(self, run: Run, title: str, *, complete: bool = True) -> Run:
        """For the checks: `run` if it can serve as evidence."""
        __tracebackhide__ = True
        if problem := run.problem(complete=complete) or (complete and self._shortfall(run)):
            raise NoVerdict(f"{title} {problem}")
        return run

    def _launch(self, job: Job, on_wait: OnWait) -> Run:
        if (cluster := active_cluster()) is None:
            return launch(job, on_wait)
        # What is preloaded is meant for this machine, and other runs' traces are here only.
        plan, cold = replace(job.plan, stop_unlike=None), job.cold or bool(job.preload)
        job = replace(job, plan=plan, cold=cold, preload=())
        gpus = {"GPU": 1} if (self.device or "").startswith("cuda") else {}
        module = sys.modules[self.command.__module__] if callable(self.command) else None
        source = Path(inspect.getfile(module)) if module else None
        return cluster.launch(job, on_wait, {"CPU": 1, **gpus, **self.resources}, source)

    def _shortfall(self, run: Run) -> str | None:
        if self.expected_steps is None or run.trace.manifest.ending == "stopped":
            return None
        for training in run.trace.last_attempts:
            if training.last_step != self.expected_steps:
                return (
                    f"ended at step {training.last_step}, and {self.expected_steps} steps were "
                    f"expected{run.output_end()}"
                )
        return None


def _call(function: Callable[..., object], restart: bool) -> Command:
    name = getattr(function, "__qualname__", "")
    module = sys.modules.get(getattr(function, "__module__", ""))
    if module is None or getattr(module, name, None) is not function or not module.__file__:
        raise UsageError(
            f"{function!r} cannot be found from another process. Define it at the top level of "
            "a module, or give a command."
        )
    parameters = inspect.signature(function).parameters
    values = _PLACEHOLDERS | ({"checkpoint": "{checkpoint}"} if restart else {})
    for parameter in parameters.values():
        is_variable = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if (
            parameter.name not in _PLACEHOLDERS
            and parameter.default is parameter.empty
            and not is_variable
        ):
            raise UsageError(
                f"Give the parameter {parameter.name!r} of {name} a default. Only directory, "
                "port, device, seed and, for a restart, checkpoint are filled in."
            )
    target = {
        # Under its own name, a script's `if __name__ == "__main__"` block would run again.
        "module": "__training__" if module.__name__ == "__main__" else module.__name__,
        "file": module.__file__,
        "function": name,
        "path": sys.path,
    }
    arguments = [f"{key}={value}" for key, value in values.items() if key in parameters]
    # Paths stay readable, so that on a cluster they can be turned into a node's.
    return Command((sys.executable, str(_CALL), json.dumps(target, ensure_ascii=False), *arguments))
