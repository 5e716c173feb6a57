"""Follows one rank of two runs through all their steps, light or full, until the weights differ."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..trace.light import LightStep, Watch, thinned
from ..trace.reader import TrainingTrace
from ..trace.records import Step
from ..verdict import Difference
from .aspects import table_difference

Either = Step | LightStep
#: The aspects of a step that the weights owe a difference to, and not the other way round.
_GIVEN = ("inputs", "settings", "scaler")
_CIRCUMSTANCES = slice(*map(LightStep._fields.index, ("passes", "is_finite")))


@dataclass
class Trail:
    #: The steps that both have, and the last of them.
    steps: int = 0
    start: int = 0
    last: int = 0
    #: After how many of them all weights were seen to agree.
    with_weights: int = 0
    #: Where the weights were first seen to differ, and the earliest step after which they may have.
    difference: Difference | None = None
    earliest: int = 0
    #: The first difference of each other kind since all weights last agreed.
    clues: list[Difference] = field(default_factory=list)

    def was_given_another(self, step: int) -> bool:
        """Whether the first thing to differ is what this very step was given."""
        return any(each.aspect in _GIVEN and each.step == step for each in self.clues[:1])


def follow(a: TrainingTrace, b: TrainingTrace, until: int | None, *, has_same_share: bool) -> Trail:
    """Without `has_same_share`, the two ranks get other samples and may hold other parts."""
    trail = Trail()
    may_compare = has_same_share or not (a.is_sharded or b.is_sharded)
    #: The last step at which each optimizer's weights agreed, and those that have moved since.
    agreed: dict[frozenset[str], int] = {}
    moved: set[frozenset[str]] = set()
    last_full = counted = 0
    for x, y in _paired(a.every_step(), b.every_step(), until):
        number = x.number
        trail.start = trail.start or number
        trail.steps += number != trail.last
        trail.last, last_full = number, last_full or number - 1
        if trail.difference or not may_compare:
            continue
        if isinstance(x, Step) and isinstance(y, Step):
            own = None
            if (found := table_difference("weights", x, y)) is None:
                agreed, moved, last_full = {}, set(), number
        else:
            ours, theirs = _as_light(x, y)
            own, (is_whole, found) = ours.watch.names, _weights(ours, theirs)
            if has_same_share and ours[_CIRCUMSTANCES] != theirs[_CIRCUMSTANCES]:
                known = {clue.aspect for clue in trail.clues}
                trail.clues += (each for each in _clues(ours, theirs) if each.aspect not in known)
            if is_whole and not found:
                agreed[own] = number
                moved.discard(own)
            else:
                moved.add(own)
        if found:
            doubts = [agreed.get(each, last_full) + 1 for each in moved]
            trail.difference, trail.earliest = found, min([number, *doubts])
        elif not moved:
            trail.with_weights += number != counted
            counted, trail.clues = number, []
    return trail


def _paired(
    left: Iterator[Either], right: Iterator[Either], until: int | None
) -> Iterator[tuple[Either, Either]]:
    x, y = next(left, None), next(right, None)
    while x and y and (until is None or x.number <= until):
        ours, theirs = x.position, y.position
        if ours == theirs:
            yield x, y
        x = x if ours > theirs else next(left, None)
        y = y if ours < theirs else next(right, None)


def _as_light(x: Either, y: Either) -> tuple[LightStep, LightStep]:
    if isinstance(x, LightStep):
        return x, y if isinstance(y, LightStep) else thinned(y, x.watch)
    assert isinstance(y, LightStep)
    return thinned(x, y.watch), y


def _weights(x: LightStep, y: LightStep) -> tuple[bool, Difference | None]:
    """Whether all were compared, and how they differ."""
    same_whole, same_few = _have_in_common(x.watch, y.watch)
    is_whole = same_whole and x.whole is not None and y.whole is not None
    if same_few and x.few != y.few and x.few is not None and y.few is not None:
        detail = f"weights: {' or '.join(sorted(x.watch.few))} differs"
    elif is_whole and x.whole != y.whole:
        detail = "the weights differ"
    else:
        return is_whole, None
    if x.is_finite != y.is_finite:
        detail += f", with NaN or infinity in the {'second' if x.is_finite else 'first'} run"
    return is_whole, Difference(step=x.number, aspect="weights", detail=detail)


@functools.lru_cache(maxsize=64)
def _have_in_common(a: Watch, b: Watch) -> tuple[bool, bool]:
    """Whether the two digests of each are of the same weights, which may have other names."""
    is_renamed = a.names.isdisjoint(b.names) and (
        [column.shape for column in a.layout] == [column.shape for column in b.layout]
    )
    return a.names == b.names or is_renamed, a.few == b.few


def _clues(x: LightStep, y: LightStep) -> Iterator[Difference]:
    def found(aspect: str, detail: str) -> Difference:
        return Difference(step=x.number, aspect=aspect, detail=detail)

    if x.rates != y.rates:
        first = f"lr is {x.rate:.6g} against {y.rate:.6g}"
        is_close = math.isclose(x.rate, y.rate, rel_tol=1e-6)
        yield found("settings", "the rate of a further group differs" if is_close else first)
    if x.scale != y.scale:
        yield found("scaler", f"GradScaler.scale is {x.scale:g} against {y.scale:g}")
    if x.inputs != y.inputs and x.inputs and y.inputs:
        yield found("inputs", "the model's input differs")
    if x.is_in_eval_mode != y.is_in_eval_mode:
        side = "first" if x.is_in_eval_mode else "second"
        yield found("mode", f"the model is in eval mode in the {side} run only")
    if x.passes != y.passes:
        yield found("passes", f"the step has {x.passes} backward passes against {y.passes}")
    if x.loss != y.loss and not (math.isnan(x.loss) and math.isnan(y.loss)):
        yield found("loss", f"the loss is {x.loss:.9g} against {y.loss:.9g}")
