"""Lets two trainings be compared that share the same parameters out among other optimizers."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..trace.reader import TrainingTrace
from ..trace.records import Step
from ..trace.tensors import Tensors
from .traces import Groups


def take_other_turns(a: Groups, b: Groups) -> bool:
    """Whether the first step updates the same parameters, each once, in other optimizer calls."""
    ours, theirs = (_updated(next(iter(groups.values()))[0]) for groups in (a, b))
    names = [sorted(itertools.chain(*turns)) for turns in (ours, theirs)]
    return ours != theirs and names[0] == names[1] and len(set(names[0])) == len(names[0])


def without_turns(groups: Groups) -> Groups:
    """With all optimizer calls of a step as one."""
    return {key: list(map(_Folded, group)) for key, group in groups.items()}


def _updated(training: TrainingTrace) -> list[set[str]]:
    return [set(turn.gradients) for turn in next(_turns(training.steps()))]


def _turns(steps: Iterator[Step]) -> Iterator[list[Step]]:
    return (list(turns) for _, turns in itertools.groupby(steps, lambda step: step.number))


class _Folded(TrainingTrace):
    def __init__(self, training: TrainingTrace) -> None:
        vars(self).update(vars(training), last_turn=0)
        self._training = training

    def steps(self) -> Iterator[Step]:
        for turns in _turns(self._training.steps()):
            gradients = [turn.gradients for turn in turns]
            yield replace(
                turns[0],
                gradients=Tensors(
                    tuple(column for each in gradients for column in each.layout),
                    b"".join(each.packed for each in gradients),
                ),
                weights=turns[-1].weights,
                buffers=turns[-1].buffers,
                bits="".join(turn.bits for turn in turns),
                batches=[batch for turn in turns for batch in turn.batches],
                losses=[loss for turn in turns for loss in turn.losses],
                optimizer=" and ".join(sorted({turn.optimizer for turn in turns})),
                settings=_settings(turns),
            )


def _settings(turns: list[Step]) -> dict[str, Any]:
    """The values of each option, whichever groups have them."""
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for turn in turns:
        for name, value in turn.settings.items():
            found[re.sub(r"^group \d+ |#\d+$", "", name)][repr(value)] = value
    values = {name: [each[key] for key in sorted(each)] for name, each in found.items()}
    return {name: each if each[1:] else each[0] for name, each in values.items()}
