"""A run that was recorded earlier or elsewhere: whole, or in one part for each node."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..protocol.folder import RunFolder
from ..trace.events import Event
from ..trace.reader import Trace
from .evidence import missing_rank, problem_with
from .run import Run
from .used import report_use

_ENDINGS = {
    "running": "has not ended: `harness record` is still running, or was killed",
    "crashed": "was crashed by a check",
}


def traces_in(folder: Path) -> list[Path]:
    """The trace that `folder` is or holds, or else those of its subfolders."""

    def own(place: Path) -> list[Path]:
        # Other tools write a manifest.json too, though not in a folder of that name.
        if (place / "trace" / "manifest.json").is_file():
            return [place / "trace"]
        is_trace = place.name == "trace" or any(place.glob("*.trace"))
        return [place] if is_trace and (place / "manifest.json").is_file() else []

    if not folder.is_dir():
        return []
    return own(folder) or [trace for part in sorted(folder.iterdir()) for trace in own(part)]


class Recording:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._parts = [_part(trace) for trace in traces_in(folder)]
        if not self._parts:
            raise UsageError(
                f"{folder} holds no recording. Name the folder that `harness record --out` "
                "filled, or one that holds such a folder for each node."
            )
        traces = [part.trace for part in self._parts]
        self.trace = traces[0] if len(traces) == 1 else _Joined(traces)
        self.run = Run(self._parts[0].folder, self._parts[0].directory)
        self.run.trace = self.trace
        self._require_one_run()
        report_use(self.run)

    @property
    def was_stopped(self) -> bool:
        """By `--steps`, so that its last step says nothing about the training."""
        return any(part.trace.manifest.ending == "stopped" for part in self._parts)

    def problem(self) -> str | None:
        """Why it is no evidence."""
        return next(self._problems(), None)

    def notes(self) -> list[str]:
        manifests = [part.trace.manifest for part in self._parts]
        if max(m.started for m in manifests) <= min(m.started + m.seconds for m in manifests):
            return []
        return [
            f"by their nodes' clocks the parts in {self.folder} did not run at the same time; "
            "see that they are of one run"
        ]

    def _problems(self) -> Iterator[str]:
        for part in self._parts:
            trace = part.trace
            title = f"the recording in {self.folder if len(self._parts) == 1 else _home(trace)}"
            if "" in trace.faults:
                yield f"{title} broke off, since the disk was full"
            if trace.manifest.ending in _ENDINGS:
                yield f"{title} {_ENDINGS[trace.manifest.ending]}"
            if damaged := [each.path for each in trace.trainings if each.path in trace.cut_off]:
                yield f"{title} is cut off or damaged in {damaged[0].name}. Copy or record it again"
            if problem := problem_with(part):
                yield f"{title} {problem}"
        if missing := missing_rank(self.trace):
            yield (
                f"the recording in {self.folder} lacks {missing}. Put the parts of all nodes "
                "into one folder, and name that"
            )
        for group in {name: ranks for (name, _), ranks in self.trace.groups.items()}.values():
            ends = sorted((each.last_step, each.identity.rank) for each in group)
            if ends[0][0] < ends[-1][0] - self.was_stopped:
                yield (
                    f"in {self.folder}, rank {ends[0][1]} ends at step {ends[0][0]} and rank "
                    f"{ends[-1][1]} at step {ends[-1][0]}. Give every rank as many batches, and "
                    "every node the same --steps"
                )

    def _require_one_run(self) -> None:
        for a, b in itertools.combinations((part.trace for part in self._parts), 2):
            ours, theirs = (
                {(t.identity.name, t.identity.rank) for t in x.trainings} for x in (a, b)
            )
            sizes = [{each.ranks for each in trace.trainings} for trace in (a, b)]
            if ours & theirs or (all(sizes) and sizes[0].isdisjoint(sizes[1])):
                raise UsageError(
                    f"{_home(a)} and {_home(b)} are not parts of one run: they share a rank, or "
                    "differ in the number of ranks. Name one of them, or give each run a folder."
                )


class _Joined(Trace):
    """The traces of several nodes as one."""

    def __init__(self, parts: Sequence[Trace]) -> None:
        self._parts = parts
        first = min(parts, key=lambda part: [each.identity.rank for each in part.trainings])
        self.folder, self.manifest = first.folder, first.manifest
        self.faults = [fault for part in parts for fault in part.faults]
        self.unseen = sorted({each for part in parts for each in part.unseen})
        self.fallbacks = {each for part in parts for each in part.fallbacks}
        self.cut_off = [path for part in parts for path in part.cut_off]
        self.trainings = sorted(
            (training for part in parts for training in part.trainings),
            key=lambda each: (each.identity.name, each.identity.attempt, each.identity.rank),
        )

    def stream(self, kind: str | None, rank: int | None = None) -> Iterator[Event[Any]]:
        return (event for part in self._parts for event in part.stream(kind, rank))


def _part(trace: Path) -> Run:
    run = Run(RunFolder(trace.parent), trace.parent / "dir", is_part=True)
    run.trace = Trace(trace)
    return run


def _home(trace: Trace) -> Path:
    return trace.folder.parent if trace.folder.name == "trace" else trace.folder
