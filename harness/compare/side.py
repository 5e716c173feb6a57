"""State that no optimizer owns: scratch copies that do no harm, and tensors outside any module."""

from collections.abc import Iterator
from typing import Any

from ..trace.reader import TrainingTrace
from ..trace.tensors import Tensors
from ..verdict import Difference
from ..wording import first_of
from .align import Group, paired_rows, paired_tensors


def refilled(a: Group, b: Group) -> set[str]:
    """Tensors that differ at first, and are equal as soon as the second run touches them.

    Such as those of a model that is only ever filled with the weights, to be evaluated.
    """
    tables = ((ours[0].side_in, theirs[0].side_in) for ours, theirs in paired_rows(a, b))
    first = paired_tensors(*next(tables, (Tensors(), Tensors())))
    waiting = {name: y for name, (x, y) in first.items() if not x.same_bits(y)}
    found = set()
    while waiting and (later := next(tables, None)):
        for name, (x, y) in paired_tensors(*later).items():
            if name in waiting and not y.same_bits(waiting[name]):
                del waiting[name]
                found |= {name} if x.same_bits(y) else set()
    return found


def saved_difference(a: TrainingTrace, b: TrainingTrace, until: int | None) -> Difference | None:
    """An average kept in a plain dictionary shows nowhere but in the checkpoints."""
    ours = dict(_saves(a))
    for key, save in _saves(b):
        step = key[0]
        if key in ours and b.first_step <= step <= (until or step):
            digests = ours[key]["tensors"]
            if names := [n for n in save["like_weights"] if save["tensors"][n] != digests[n]]:
                detail = f"the checkpoint of this step holds other values in {first_of(names)}"
                return Difference(
                    step=step, aspect="saved", name=names[0], detail=detail, count=len(names)
                )
    return None


def _saves(training: TrainingTrace) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    for event in training.events("save"):
        save = event.details
        yield (save["holds_step"], save["where"], *save["like_weights"]), save
