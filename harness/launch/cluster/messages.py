"""What the harness's process and its broker tell each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...errors import HarnessError
from ..job import Job

#: From the broker, each with a value. It waits for an answer to "ready" and "waiting".
Kind = Literal["note", "ready", "waiting", "done", "error"]


class ClusterError(HarnessError):
    """The cluster could not make a run. Not a `NoVerdict`: no check may judge without that run."""


class NodeLost(ClusterError):
    def __init__(self, node: str, name: str) -> None:
        super().__init__(f"Ray node {name} was lost")
        self.node = node


@dataclass(frozen=True, kw_only=True)
class Order:
    """One run. All paths are those of the harness's machine."""

    job: Job
    root: Path
    directory: Path
    resources: Mapping[str, float]
    #: The caller's working folder.
    caller: Path
    #: Code that the command needs, though no word of it is that file's name.
    source: Path | None
    #: The folder with the harness's own runs, which never travels as part of a working folder.
    workspace: Path
