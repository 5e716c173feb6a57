"""All that is needed to make one run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..protocol.folder import RunFolder
from ..protocol.messages import Point
from ..protocol.plan import Plan
from .command import Command

#: Gets the point at which a run waits, and the run's own folder. False ends the run.
OnWait = Callable[[Point, RunFolder], bool]


@dataclass(frozen=True, kw_only=True)
class Job:
    command: Command
    label: str = "run"
    plan: Plan = Plan()  # noqa: RUF009 (frozen)
    cwd: str | None = None
    timeout: float | None = None
    #: The run's own folder, if not a new one in the workspace.
    root: Path | None = None
    #: What `{dir}` becomes, if not a new folder.
    directory: Path | None = None
    checkpoint: Path | None = None
    #: Give the run a private view of its working folder, with these changes made in it already.
    isolate: bool = False
    changes: Path | None = None
    #: Run the code of this commit, in place of the working tree's.
    commit: str | None = None
    is_restart: bool = False
    cold: bool = False
    preload: Sequence[str] = ()
    #: Runs that get compared have slots of different parity, and so other hash seeds.
    slot: int = 0
    #: False if the run that this one is compared with is known to be from an earlier second.
    paced: bool = True
    #: It is the user's real training. Some of its ranks may be on other nodes, where this
    #: launcher does not see them reach the last step.
    is_recording: bool = False
