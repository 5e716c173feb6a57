"""Reads a trace. Steps and events are streamed, so memory does not grow with their number."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .frames import SUFFIX, Frame, read_frames
from .manifest import Manifest
from .records import TABLES, Batch, Event, Identity, Step
from .tensors import Column, Layout, Tensors


@dataclass(repr=False, eq=False)
class TrainingTrace:
    """The steps and events of one rank, in one trial and one attempt."""

    path: Path
    offset: int
    process: dict[str, Any]
    identity: Identity = field(default_factory=Identity)
    ranks: int = 1
    environment: dict[str, Any] = field(default_factory=dict)
    #: Both are 0 if it made no step.
    first_step: int = 0
    last_step: int = 0
    last_turn: int = 0
    started: float = 0.0
    ended: float = 0.0
    #: The exception that ended the framework's loop, if no step came after it.
    error: str | None = None

    def steps(self) -> Iterator[Step]:
        layouts: list[Layout] = []
        for frame in self._frames():
            if frame.record["type"] == "layout":
                columns = frame.record["columns"]
                layouts.append(tuple(Column(n, d, tuple(s), shard) for n, d, s, shard in columns))
            elif frame.record["type"] == "step":
                yield _step(frame, layouts)

    def events(self, kind: str | None = None) -> Iterator[Event]:
        for record, *_ in self._frames():
            if record.pop("type") == "event" and kind in (None, record["kind"]):
                yield Event(**record)

    def _frames(self) -> Iterator[Frame]:
        frames = read_frames(self.path, self.offset)
        return itertools.takewhile(lambda frame: frame.record["type"] != "begin", frames)

    def __repr__(self) -> str:
        return f"<{self.identity}: steps {self.first_step} to {self.last_step}>"


class Trace:
    """Everything that one run recorded."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.read(folder)
        #: What went wrong inside the probe, one text for each process.
        self.faults = [path.read_text(errors="replace") for path in sorted(folder.glob("*.fault"))]
        #: Files that end in the middle of a record, or in a damaged one.
        self.cut_off: list[Path] = []
        self._sections: list[TrainingTrace] = []
        for path in sorted(folder.glob(f"*{SUFFIX}")):
            self._scan(path)
        self.trainings = _number_attempts([each for each in self._sections if each.last_step])

    @property
    def last_step(self) -> int:
        return max((training.last_step for training in self.trainings), default=0)

    @property
    def groups(self) -> dict[tuple[str, int], list[TrainingTrace]]:
        """The ranks that trained together, by name and attempt."""
        found = defaultdict(list)
        for training in self.trainings:
            found[training.identity.name, training.identity.attempt].append(training)
        return dict(found)

    @property
    def last_attempts(self) -> list[TrainingTrace]:
        """Without the attempts that came before a restart."""
        latest = {name: group for (name, _), group in self.groups.items()}
        return [training for group in latest.values() for training in group]

    def events(self, kind: str | None = None, rank: int | None = None) -> list[Event]:
        """The events of all processes, oldest first. One that made no step counts as rank 0."""
        sections = [each for each in self._sections if rank in (None, each.identity.rank)]
        found = [event for section in sections for event in section.events(kind)]
        return sorted(found, key=lambda event: event.time)

    def _scan(self, path: Path) -> None:
        process: dict[str, Any] = {}
        end = -1
        for record, _, _, end in read_frames(path):
            match record.pop("type"):
                case "process":
                    process = record
                case "begin":
                    section = TrainingTrace(path, end, process)
                    self._sections.append(section)
                case "identity":
                    section.identity = Identity(record["name"], record["rank"])
                    section.ranks, section.environment = record["ranks"], record["environment"]
                case "step":
                    section.first_step = section.first_step or record["number"]
                    section.started = section.started or record["time"]
                    section.last_step, section.ended = record["number"], record["time"]
                    section.last_turn, section.error = record["turn"], None
                case "event" if record["kind"] == "error":
                    section.error = record["details"]["error"]
        if end != path.stat().st_size:
            self.cut_off.append(path)

    def __repr__(self) -> str:
        return f"<trace in {self.folder}>"


def _number_attempts(trainings: list[TrainingTrace]) -> list[TrainingTrace]:
    namesakes = defaultdict(list)
    for training in sorted(trainings, key=lambda each: each.started):
        namesakes[training.identity].append(training)
    for group in namesakes.values():
        if any(later.started < earlier.ended for earlier, later in itertools.pairwise(group)):
            # Side by side, the order of their starts is chance. Their first results are not.
            group.sort(key=lambda each: next(each.steps()).weights.digests)
        for attempt, training in enumerate(group):
            training.identity = training.identity._replace(attempt=attempt)
    return sorted(trainings, key=lambda t: (t.identity.name, t.identity.attempt, t.identity.rank))


def _step(frame: Frame, layouts: list[Layout]) -> Step:
    fields = frame.record
    del fields["type"]
    start = 0
    for name, number in zip(TABLES, fields.pop("layouts"), strict=True):
        end = start + Tensors.packed_size(layouts[number])
        fields[name] = Tensors(layouts[number], frame.blob[start:end])
        start = end
    fields["batches"] = [
        Batch(source, _numbers(samples), int(rest, 16), loader)
        for source, samples, rest, loader in fields["batches"]
    ]
    return Step(**fields)


def _numbers(digits: str) -> tuple[int, ...]:
    return tuple(int(digits[at : at + 16], 16) for at in range(0, len(digits), 16))
