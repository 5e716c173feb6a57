"""Compares two runs step by step, and finds where they first diverge."""

import math
from collections.abc import Mapping
from dataclasses import replace

from ..trace.events import METRICS
from ..trace.reader import TrainingTrace
from ..verdict import Difference
from .align import Group
from .coverage import Coverage, total
from .group import Comparison, GroupComparer
from .light import LightComparer
from .options import CompareOptions

Groups = Mapping[tuple[str, int], Group]


def compare(a: Groups, b: Groups, options: CompareOptions) -> Comparison:
    """Trainings are paired by their identity. The earliest difference among them is the result."""
    parts = []
    for key in sorted(a.keys() & b.keys()):
        noise_floor = options.noise_floors[key] if options.noise_floors else None
        is_light = any(training.is_light for training in (*a[key], *b[key]))
        comparer = LightComparer if is_light else GroupComparer
        parts.append(comparer(a[key], b[key], options, noise_floor, named=len(a) > 1).compare())
    whole = replace(
        min(
            parts,
            key=lambda p: p.difference.step if p.difference else math.inf,
            default=Comparison(),
        ),
        first_step=min((part.first_step for part in parts if part.first_step), default=None),
        steps=sum(part.steps for part in parts),
        spoilt_steps=sum(part.spoilt_steps for part in parts),
        spoilt_from=min((part.spoilt_from for part in parts if part.spoilt_from), default=None),
        remarks=list(dict.fromkeys(remark for part in parts for remark in part.remarks)),
        is_bitwise=all(part.is_bitwise for part in parts),
        margin=min((part.margin for part in parts), default=math.inf),
    )
    if not whole.difference and any(part.light for part in parts):
        whole.light = total([part.light or Coverage.of_full(part.steps) for part in parts])
    if not whole.difference and options.same_trainings and (lone := sorted(a.keys() ^ b.keys())):
        training = (a.get(lone[0]) or b[lone[0]])[0]
        whole.difference = Difference(
            step=training.first_step,
            aspect="length",
            detail=f"only the {'first' if lone[0] in a else 'second'} run has this training",
            training=str(training.identity),
        )
    return whole


def differing_metrics(a: Groups, b: Groups) -> dict[str, int]:
    """The reported metrics that differ, each with the step from which it does."""
    first: dict[str, int] = {}
    for key in a.keys() & b.keys():
        ours, theirs = _metrics(a[key][0]), _metrics(b[key][0])
        for (step, name), value in theirs.items():
            other = ours.get((step, name), value)
            if value != other and not (math.isnan(value) and math.isnan(other)):
                first[name] = min(step, first.get(name, step))
    return first


def _metrics(training: TrainingTrace) -> dict[tuple[int, str], float]:
    events = (e for e in training.events(METRICS) if e.step >= training.first_step)
    return {(e.step, name): value for e in events for name, value in e.details["values"].items()}
