"""Reads a trace. Steps and events are streamed, so memory does not grow with their number."""

import copy
import functools
import heapq
import itertools
import math
import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast, overload

from .events import SAVE, D, Event, Kind
from .evidence import read_unseen
from .frames import SUFFIX, Frame, read_blob, read_frames, read_frames_at
from .light import END_TABLES, LightStep, Watch, unpacked
from .manifest import Manifest
from .records import CARRIED, TABLES, Batch, Identity, Step
from .tensors import BUCKETS, NO_TENSORS, ROW, Column, Layout, Tensors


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
    #: Whether some of its tensors are parts that add up with those of other ranks.
    is_sharded: bool = False
    #: Whether its steps are other updates than those of a torch optimizer or `mark_step`.
    is_inferred: bool = False
    #: The section before it, if that has the steps of a trial before a restart's load.
    trial_run: "TrainingTrace | None" = None
    #: Where in the file each kind of event stands.
    event_starts: dict[str, "array[int]"] = field(default_factory=dict)
    #: Where reading ends, if that is before the section does.
    end: float = math.inf
    #: Whether some of its steps are light ones, and whether the last of those were never written.
    is_light: bool = False
    has_lost_steps: bool = False
    #: The state that a light recording ends with, if it could still be read.
    end_state: Step | None = None
    #: What is added to the stored numbers of its steps.
    shift: int = 0

    def steps(self) -> Iterator[Step]:
        """Those that were recorded in full."""
        return (record for record in self.records(light=False) if isinstance(record, Step))

    @property
    def full_steps(self) -> int:
        return sum(not step.turn for step in self.steps())

    def saved_steps(self) -> Iterator[Step]:
        """Of a light recording, the steps that were saved, with just the weights of each save."""
        for event in self.events(SAVE) if self.is_light else ():
            save = event.details
            digests = {name: int(save["tensors"][name], 16) for name in save["trained"]}
            rows = b"".join(ROW.pack(each, *[0] * (BUCKETS + 1)) for each in digests.values())
            weights = Tensors(tuple(Column(name, "", ()) for name in digests), rows)
            yield Step(number=save["holds_step"], time=event.time, weights=weights)

    def every_step(self) -> Iterator[Step | LightStep]:
        return (record for record in self.records() if not isinstance(record, Event))

    def records(self, *, light: bool = True) -> Iterator[Step | LightStep | Event[Any]]:
        """The steps and the events, in the order in which they were written."""
        layouts: list[Layout] = []
        watches: list[Watch] = []
        fields: dict[str, Any] = {}
        tables: dict[str, Any] = dict.fromkeys(TABLES, NO_TENSORS)
        for frame in read_frames(self.path, self.offset):
            if frame.start >= self.end:
                return
            match frame.record.pop("type"):
                case "begin":
                    return
                case "layout":
                    layouts.append(_layout(frame.record["columns"]))
                case "event":
                    yield Event(**frame.record)
                case "step":
                    fields |= frame.record
                    own: dict[str, Any] = fields | {"batches": list(map(_batch, fields["batches"]))}
                    used = [layouts[number] for number in own.pop("layouts")]
                    tables = _tables(_Blob(self.path, frame), used, own.pop("carried"), tables)
                    own.update(tables, number=own["number"] + self.shift)
                    yield Step(**own)
                case "watch":
                    watches.append(Watch(layouts[frame.record["layout"]], frame.record["few"]))
                case "light" if light:
                    steps = unpacked(read_blob(self.path, frame), watches, self.shift)
                    yield from (step for step in steps if step.number <= self.last_step)

    @overload
    def events(self, kind: Kind[D]) -> Iterator[Event[D]]: ...
    @overload
    def events(self, kind: str | None = None) -> Iterator[Event[Any]]: ...
    def events(self, kind: str | None = None) -> Iterator[Event[Any]]:
        """The events of one kind, or of all, oldest first."""
        return self._events(kind)

    def _events(self, kind: str | None) -> Iterator[Event[Any]]:
        starts = [each for name, each in self.event_starts.items() if kind in (None, name)]
        within = itertools.takewhile(lambda start: start < self.end, heapq.merge(*starts))
        for frame in read_frames_at(self.path, within):
            del frame.record["type"]
            yield Event(**frame.record)

    def details_of(self, kind: Kind[D], index: int) -> D:
        """Of the event at this place among those of its kind, as they are stored."""
        (frame,) = read_frames_at(self.path, [self.event_starts[kind][index]])
        return cast(D, frame.record["details"])

    def until(self, step: int) -> "TrainingTrace":
        """As if it had been stopped after this step."""
        if step >= self.last_step:
            return self
        is_light = False
        for frame in read_frames(self.path, self.offset):
            is_light |= frame.record["type"] == "light"
            if frame.record.get("number", 0) >= step:
                break
        cut = replace(self, last_step=step, last_turn=0, end=frame.end, is_light=is_light)
        return replace(cut, has_lost_steps=False, end_state=None)

    def __repr__(self) -> str:
        return f"<{self.identity}: steps {self.first_step} to {self.last_step}>"


class Trace:
    """Everything that one run recorded."""

    #: By `until`.
    was_cut = False

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.read(folder)
        #: What went wrong inside the probe, one text for each process.
        self.faults = [path.read_text(errors="replace") for path in sorted(folder.glob("*.fault"))]
        #: The evidence that the probe could not supply.
        self.unseen = read_unseen(folder)
        #: Why torch's operators took fingerprints in place of the GPU's kernel.
        self.fallbacks: set[str] = set()
        #: Files that are missing or have lost their end, or that end in a damaged record.
        self.cut_off: list[Path] = []
        self._sections: list[TrainingTrace] = []
        for path in sorted(folder.glob(f"*{SUFFIX}")):
            self._scan(path)
        self.cut_off += [
            folder / name for name in self.manifest.sizes if not (folder / name).exists()
        ]
        self._sections = _counted(self._sections)
        stepped = [each for each in self._sections if each.last_step]
        trials = {each.trial_run for each in stepped}
        self.trainings = _number_attempts([each for each in stepped if each not in trials])

    @property
    def last_step(self) -> int:
        return max((training.last_step for training in self.trainings), default=0)

    @property
    def is_light(self) -> bool:
        return any(training.is_light for training in self.trainings)

    @property
    def is_cut_short(self) -> bool:
        """Whether the training would have gone on."""
        return self.was_cut or self.manifest.ending == "stopped"

    def until(self, step: int) -> "Trace":
        """Its trainings as if the run had been stopped after this step."""
        cut = copy.copy(self)
        cut.trainings = [each.until(step) for each in self.trainings if each.first_step <= step]
        cut.was_cut = self.last_step > step
        return cut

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

    @overload
    def events(self, kind: Kind[D], rank: int | None = None) -> list[Event[D]]: ...
    @overload
    def events(self, kind: str | None = None, rank: int | None = None) -> list[Event[Any]]: ...
    def events(self, kind: str | None = None, rank: int | None = None) -> list[Event[Any]]:
        """The events of all processes, oldest first. One that made no step counts as rank 0."""
        return self._events(kind, rank)

    def _events(self, kind: str | None, rank: int | None) -> list[Event[Any]]:
        return sorted(self.stream(kind, rank), key=lambda event: event.time)

    def stream(self, kind: str | None, rank: int | None = None) -> Iterator[Event[Any]]:
        """The same in any order, without holding them all."""
        sections = [each for each in self._sections if rank in (None, each.identity.rank)]
        return (event for section in sections for event in section.events(kind))

    def _scan(self, path: Path) -> None:
        process: dict[str, Any] = {}
        end = -1
        for frame in read_frames(path):
            record, start, end, _, _ = frame
            match kind := record.pop("type"):
                case "process":
                    process = record
                case "begin":
                    section = TrainingTrace(path, end, process)
                    layout_starts: list[int] = []
                    section.is_inferred = "inferred" in record
                    if record.get("after_trial"):
                        section.trial_run = self._sections[-1]
                    self._sections.append(section)
                case "identity":
                    section.identity = Identity(record["name"], record["rank"])
                    section.ranks, section.environment = record["ranks"], record["environment"]
                case "layout":
                    section.is_sharded |= any(part is not None for *_, part in record["columns"])
                    layout_starts.append(start)
                case "waiting":
                    section.is_light = section.has_lost_steps = True
                    section.end_state = None
                case "state":
                    starts = [layout_starts[number] for number in record["layouts"]]
                    section.end_state = _end_state(path, frame, starts)
                case "step" | "light":
                    section.is_light |= kind == "light"
                    section.has_lost_steps, section.end_state = False, None
                    section.first_step = section.first_step or record["number"]
                    section.started = section.started or record["time"]
                    section.last_step, section.ended = record["number"], record["time"]
                    section.last_turn, section.error = record["turn"], None
                case "event":
                    section.event_starts.setdefault(record["kind"], array("Q")).append(start)
                    if record["kind"] == "error":
                        section.error = record["details"]["error"]
                    elif record["kind"] == "fallback":
                        self.fallbacks.add(record["details"]["reason"])
        if end != path.stat().st_size or end != self.manifest.sizes.get(path.name, end):
            self.cut_off.append(path)

    def __repr__(self) -> str:
        return f"<trace in {self.folder}>"


def _counted(sections: list[TrainingTrace]) -> list[TrainingTrace]:
    """A process may be recorded both ways. Inferred steps count only in a run without others."""
    plain = [each for each in sections if not each.is_inferred]
    if any(each.last_step for each in plain):
        return plain
    inferring = [each.process for each in sections if each.is_inferred and each.last_step]
    others = [each.process for each in plain if each.process not in inferring]
    return [each for each in sections if each.is_inferred != (each.process in others)]


def _number_attempts(trainings: list[TrainingTrace]) -> list[TrainingTrace]:
    namesakes = defaultdict(list)
    for training in sorted(trainings, key=lambda each: each.started):
        namesakes[training.identity].append(training)
    for group in namesakes.values():
        if any(later.started < earlier.ended for earlier, later in itertools.pairwise(group)):
            # Side by side, the order of their starts is arbitrary. Their first results are not.
            group.sort(key=lambda each: next(each.steps()).weights.digests)
        for attempt, training in enumerate(group):
            training.identity = training.identity._replace(attempt=attempt)
    return sorted(trainings, key=lambda t: (t.identity.name, t.identity.attempt, t.identity.rank))


class _Blob:
    def __init__(self, path: Path, frame: Frame) -> None:
        self._path, self._frame = path, frame
        self._data: bytes | None = None

    def part(self, start: int, end: int) -> bytes:
        if self._data is None:
            self._data = read_blob(self._path, self._frame)
        return self._data[start:end]


def _tables(
    blob: _Blob, layouts: list[Layout], carried: list[int], before: dict[str, Tensors]
) -> dict[str, Tensors]:
    tables, start = {}, 0
    for at, (name, layout) in enumerate(zip(TABLES, layouts, strict=True)):
        if not layout:
            tables[name] = NO_TENSORS
        elif at in carried:
            tables[name] = before[CARRIED[name]].under(layout)
        else:
            end = start + len(layout) * ROW.size
            tables[name], start = Tensors(layout, functools.partial(blob.part, start, end)), end
    return tables


def _end_state(path: Path, frame: Frame, layout_starts: list[int]) -> Step:
    state = Step(rng=frame.record["rng"], rng_variables=frame.record["rng_variables"])
    blob, start = _Blob(path, frame), 0
    for name, each in zip(END_TABLES, read_frames_at(path, layout_starts), strict=True):
        layout = _layout(each.record["columns"])
        end = start + len(layout) * ROW.size
        setattr(state, name, Tensors(layout, functools.partial(blob.part, start, end)))
        start = end
    return state


def _layout(columns: list[list[Any]]) -> Layout:
    return tuple(Column(name, dtype, tuple(shape), *rest) for name, dtype, shape, *rest in columns)


def _batch(fields: list[Any]) -> Batch:
    source, digits, rest, loader = fields
    samples = struct.unpack(f">{len(digits) // 16}Q", bytes.fromhex(digits))
    return Batch(source, samples, int(rest, 16), loader)
