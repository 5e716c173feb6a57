"""Compares what two trainings save.

Much shows nowhere else: an average in a plain dictionary, the choice of the best weights, and all
that is done after the last step.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from ..trace.reader import TrainingTrace
from ..trace.records import Event
from ..trace.tensors import Fingerprint, relative_distance
from ..verdict import Difference
from ..wording import first_of

#: The details of a save event.
Save = dict[str, Any]


class _Pair(NamedTuple):
    ours: Save
    theirs: Save
    #: The step that both hold, or the last one if both were made after it.
    step: int

    def differing(self) -> list[str]:
        names = filter(set(self.theirs["like_weights"]).__contains__, self.ours["like_weights"])
        return [n for n in names if self.ours["tensors"][n] != self.theirs["tensors"][n]]

    def distance(self, name: str) -> float:
        """0 for tensors without a sketch, which the steps themselves show."""
        rows = [save["sketches"].get(name) for save in (self.ours, self.theirs)]
        if not all(rows):
            return 0.0
        a, b = (Fingerprint("", (), side, tuple(r[:-1]), r[-1]) for side, r in enumerate(rows))
        return relative_distance([(a, b)])


def saved_difference(
    a: TrainingTrace,
    b: TrainingTrace,
    *,
    until: int | None,
    one_program: bool,
    limit: float | None,
) -> Difference | None:
    """With a `limit`, smaller distances are taken for rounding."""
    for pair in _pairs(a, b, _by_line if one_program else _by_file):
        if until is not None and pair.step > until:
            continue
        names = pair.differing()
        if not one_program:
            # Another optimizer may keep its state in another form.
            entries = {*pair.ours["optimizer_entries"], *pair.theirs["optimizer_entries"]}
            names = [name for name in names if name.rpartition(".")[2] not in entries]
        if limit is not None:
            names = [name for name in names if pair.distance(name) > limit]
        if names:
            return _difference(pair, names)
    return None


def saved_drift(a: TrainingTrace, b: TrainingTrace) -> float:
    """The largest distance between two tensors that two runs of one program saved."""
    pairs = _pairs(a, b, _by_line)
    return max((pair.distance(name) for pair in pairs for name in pair.differing()), default=0.0)


def other_steps_kept(a: TrainingTrace, b: TrainingTrace) -> list[str]:
    """Files left with other steps' weights. No failure, since saving by the clock does that."""
    ours, theirs = (
        {_name(e.details): e.details for e in each.events("save") if e.details["holds_weights"]}
        for each in (a, b)
    )
    return [
        _holding(ours[name], theirs[name])
        for name in sorted(ours.keys() & theirs.keys() - {""})
        if a.last_step == b.last_step
        and all(ours[name][key] != theirs[name][key] for key in ("holds_step", "content"))
    ]


def _pairs(a: TrainingTrace, b: TrainingTrace, kind: Callable[[Save], Hashable]) -> Iterator[_Pair]:
    def held(event: Event) -> int | None:
        step: int = event.details["holds_step"]
        return step if step >= max(a.first_step, b.first_step) else None

    def final(event: Event) -> int | None:
        """What a script ends with must agree, whichever step's weights it has chosen."""
        return event.step if event.step == a.last_step == b.last_step else None

    for step_of in (held, final):
        found: dict[tuple[int, Hashable], list[list[Save]]] = defaultdict(lambda: [[], []])
        for side, training in enumerate((a, b)):
            for event in training.events("save"):
                if step := step_of(event):
                    found[step, kind(event.details)][side].append(event.details)
        for (step, _), (ours, theirs) in found.items():
            yield from (_Pair(x, y, step) for x, y in _counterparts(ours, theirs))


def _counterparts(ours: list[Save], theirs: list[Save]) -> Iterator[tuple[Save, Save]]:
    """One line may save several files. Their names may hold the time, and their order may vary."""
    if len(ours) == len(theirs):
        if sorted(map(_name, ours)) == sorted(map(_name, theirs)):
            ours, theirs = sorted(ours, key=_name), sorted(theirs, key=_name)
        return zip(ours, theirs, strict=True)
    x, y = ({_name(save): save for save in saves} for saves in (ours, theirs))
    return ((x[name], y[name]) for name in x if name and name in y)


def _by_line(save: Save) -> Hashable:
    return save["where"], *save["like_weights"]


def _by_file(save: Save) -> Hashable:
    return _name(save), *save["dtypes"]


def _name(save: Save) -> str:
    return PurePath(save["path"] or "").name


def _difference(pair: _Pair, names: list[str]) -> Difference:
    if pair.ours["holds_step"] != pair.theirs["holds_step"]:
        aspect, detail = "choice", _holding(pair.ours, pair.theirs)
    else:
        file = _name(pair.ours) or "a checkpoint"
        aspect, detail = "saved", f"{file} is saved with other values in {first_of(names)}"
    return Difference(step=pair.step, aspect=aspect, name=names[0], detail=detail, count=len(names))


def _holding(ours: Save, theirs: Save) -> str:
    return (
        f"{_name(ours) or 'the last checkpoint'} ends up with the weights of step "
        f"{ours['holds_step']} in the first run, and of step {theirs['holds_step']} in the second"
    )
