"""Compares what two trainings save.

Much shows nowhere else: an average in a plain dictionary, the choice of the best weights, and all
that is done after the last step.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator
from typing import Any, NamedTuple

from ..trace.events import SAVE, Event, Save
from ..trace.reader import TrainingTrace
from ..trace.tensors import Fingerprint, relative_distance
from ..verdict import Difference
from ..wording import first_of

_WRAPPER = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")


class _Pair(NamedTuple):
    ours: Save
    theirs: Save
    #: The step that both hold, or the last one if both were made after it.
    step: int
    #: Reads a save again, with what `_outline` has left out.
    read: Callable[[Save], Save]

    @property
    def hold_other_steps(self) -> bool:
        return bool(self.ours["holds_step"] != self.theirs["holds_step"])

    def names(self) -> dict[str, str]:
        """The tensors that both have, by their names in each."""
        ours, theirs = self.ours["like_weights"], self.theirs["like_weights"]
        if set(ours) == set(theirs):
            return {name: name for name in ours}
        if self.ours["shapes"] == self.theirs["shapes"]:
            return dict(zip(ours, theirs, strict=True))
        x, y = ({_WRAPPER.sub("", name): name for name in names} for names in (ours, theirs))
        return {x[name]: y[name] for name in x if name in y}

    def distances(self) -> dict[str, float]:
        """Of those that differ. It is 0 where the steps are the judge, and for an optimizer's."""
        ours, theirs = self.read(self.ours), self.read(self.theirs)
        found, trained = {}, [set(save["trained"]) for save in (ours, theirs)]
        for name, other in self.names().items():
            if ours["tensors"][name] != theirs["tensors"][other]:
                rows = ours["sketches"].get(name, []), theirs["sketches"].get(other, [])
                are_trained = name in trained[0] and other in trained[1]
                found[name] = _distance(*rows) if all(rows) and not are_trained else 0.0
        return found


class Saves:
    def __init__(self, a: TrainingTrace, b: TrainingTrace, *, one_program: bool) -> None:
        self._one_program = one_program
        self._first, self._end_alike = max(a.first_step, b.first_step), a.last_step == b.last_step
        shared: dict[str, Any] = {}
        self._events = [[_outline(event, shared) for event in t.events(SAVE)] for t in (a, b)]
        self._places = {
            id(event.details): (training, index)
            for training, events in zip((a, b), self._events, strict=True)
            for index, event in enumerate(events)
        }
        ours, theirs = ({event.details["where"] for event in each} for each in self._events)
        # A restart may be made with an edited script, in which the same save has another line.
        self._has_same_lines = ours >= theirs or ours <= theirs
        self._pairs = [
            *self._paired(lambda event: event.details["holds_step"]),
            # What a script ends with must agree, whichever step's weights it has chosen.
            *self._paired(lambda event: a.last_step * (event.step == a.last_step == b.last_step)),
        ]

    def difference(
        self, until: int | None, limit: Callable[[str], float] | None, deciding: Container[str]
    ) -> Difference | None:
        """`limit` gives the distance that rounding explains in a tensor."""
        for pair in self._pairs:
            # Another optimizer may keep its state in another form.
            entries = {*pair.ours["optimizer_entries"], *pair.theirs["optimizer_entries"]}
            names = [
                name
                for name, distance in pair.distances().items()
                if (self._one_program or name.rpartition(".")[2] not in entries)
                and (limit is None or distance > limit(name))
            ]
            aspect = "choice" if pair.hold_other_steps else "saved"
            if names and aspect in deciding and pair.step <= (until or pair.step):
                detail = _holding(pair) if pair.hold_other_steps else _other_values(pair, names)
                return Difference(
                    step=pair.step, aspect=aspect, name=names[0], detail=detail, count=len(names)
                )
        return None

    def drift(self) -> dict[str, float]:
        """The largest distance of each tensor."""
        found: dict[str, float] = {}
        for pair in self._pairs:
            for name, distance in pair.distances().items():
                found[name] = max(distance, found.get(name, 0))
        return found

    def remarks(self) -> list[str]:
        """What could not be compared. That is no failure: a script may save by the clock."""
        found = [_holding(p) for p in self._pairs if p.hold_other_steps and p.distances()]
        paired = {id(save) for p in self._pairs if p.names() for save in (p.ours, p.theirs)}
        for side, events in zip(("first", "second"), self._events, strict=True):
            lone = [
                f"{_title(event.details)} at step {event.step}"
                for event in events
                if event.details["like_weights"] and id(event.details) not in paired
                if self._end_alike and event.details["holds_step"] >= self._first
            ]
            if lone:
                found.append(f"only the {side} run saves {first_of(lone)}, which was not compared")
        return found

    def _paired(self, step_of: Callable[[Event[Save]], int]) -> Iterator[_Pair]:
        found: dict[tuple[int, Hashable], list[list[Save]]] = defaultdict(lambda: [[], []])
        for side, events in enumerate(self._events):
            for event in events:
                if (step := step_of(event)) >= self._first:
                    found[step, self._kind(event.details)][side].append(event.details)
        for (step, _), (ours, theirs) in found.items():
            yield from (_Pair(x, y, step, self._read) for x, y in _counterparts(ours, theirs))

    def _read(self, outline: Save) -> Save:
        training, index = self._places[id(outline)]
        return training.details_of(SAVE, index)

    def _kind(self, save: Save) -> Hashable:
        file = re.sub(r"\d+", "0", save["file"])
        if not self._one_program:
            return file, *save["dtypes"]
        place = save["where"] if self._has_same_lines else file
        return place, save["passes"], *save["like_weights"]


def _outline(event: Event[Save], shared: dict[str, Any]) -> Event[Save]:
    """Without what it has for each tensor, since a long training makes thousands of saves."""
    save = event.details
    save["tensors"], save["sketches"], save["trained"] = {}, {}, []
    alike = save["like_weights"], save["shapes"]
    save["like_weights"], save["shapes"] = shared.setdefault(repr(alike), alike)
    return event


def _counterparts(ours: list[Save], theirs: list[Save]) -> Iterator[tuple[Save, Save]]:
    """One line may save several files. Their names may hold the time, and their order may vary."""
    if len(ours) == len(theirs):
        named = [sorted(saves, key=lambda save: save["file"]) for saves in (ours, theirs)]
        if all(x["file"] == y["file"] for x, y in zip(*named, strict=True)):
            ours, theirs = named
        return zip(ours, theirs, strict=True)
    x, y = ({save["file"]: save for save in saves} for saves in (ours, theirs))
    return ((x[name], y[name]) for name in x if name and name in y)


def _distance(*rows: list[float]) -> float:
    a, b = (Fingerprint("", (), side, tuple(row[:-1]), row[-1]) for side, row in enumerate(rows))
    return relative_distance([(a, b)])


def _title(save: Save) -> str:
    return save["file"] or "a checkpoint"


def _other_values(pair: _Pair, names: list[str]) -> str:
    return f"{_title(pair.ours)} is saved with other values in {first_of(names)}"


def _holding(pair: _Pair) -> str:
    return (
        f"{_title(pair.ours)} ends up with the weights of step {pair.ours['holds_step']} in the "
        f"first run, and of step {pair.theirs['holds_step']} in the second"
    )
