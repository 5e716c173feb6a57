"""A finished run."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..errors import NoVerdict
from ..protocol.folder import RunFolder
from ..protocol.plan import Plan
from ..trace.events import METRICS
from ..trace.reader import Trace
from .effects import Effects


@dataclass(eq=False, repr=False)
class Run:
    """One execution of a training. Public are `directory`, `output`, `metrics` and `trace`."""

    folder: RunFolder
    #: What `{dir}` stood for.
    directory: Path
    #: The parity of the hash seed that it got, if it was forked.
    slot: int = 0
    #: Whether it was started in a way that `forkserver.only_torch` rules out.
    was_preloaded: bool = field(default=False, init=False)
    #: What the metrics file held as the run ended, or why it could not be read.
    filed_metrics: dict[str, float] | str = field(default_factory=dict)
    #: It is one node's part of a run, so it may lack ranks.
    is_part: bool = False
    #: What was asked of the probe.
    plan: Plan = field(default_factory=Plan)
    effects: Effects = field(default_factory=Effects)
    #: The path that `{dir}` had during the run, if the folder has been moved since.
    moved_from: Path | None = None

    @property
    def changes(self) -> Path:
        """What an isolated run wrote into its working folder."""
        return self.folder.root / "changes"

    @property
    def places(self) -> dict[Path, Path]:
        """The run's own folders, by the paths under which the script knew them."""
        places = {self.moved_from or self.directory: self.directory}
        if self.changes.exists():
            places[Path(self.trace.manifest.cwd).resolve()] = self.changes
        return places

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.folder.trace)

    @property
    def output(self) -> str:
        """What the run printed. Of a flood, the first 32 MiB and the last one."""
        return self.folder.output.read_text(errors="replace")

    @property
    def metrics(self) -> dict[str, float]:
        """The last value of each metric that rank 0 reported, and those in the metrics file."""
        found: dict[str, float] = {}
        for event in self.trace.events(METRICS, rank=0):
            found |= event.details["values"]
        if isinstance(self.filed_metrics, str):
            raise NoVerdict(self.filed_metrics)
        return found | self.filed_metrics

    def __repr__(self) -> str:
        return f"<run in {self.folder.root}>"
