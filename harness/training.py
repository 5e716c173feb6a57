"""The declaration of a training: how to start it, restart it and read its results."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

from .arguments import is_number, require_whole
from .errors import UsageError
from .launch.command import Words
from .launch.declared import command_of, shared_run
from .launch.run import Run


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
        command_of(self, restart=True)

    def on(self, device: str) -> "Training":
        """The same training with `device` for `{device}`."""
        return replace(self, device=device)

    def run(self) -> Run:
        """The uninterrupted run, which is made once and shared by all checks of this object.

        Raises NoVerdict if it failed, recorded nothing or ended early.
        """
        __tracebackhide__ = True
        return shared_run(self)
