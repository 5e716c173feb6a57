"""What a page draws of one trace, or of two that were compared."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ..picture import Curve, Map, Picture
from ..trace.reader import Trace
from ..trace.tensors import Fingerprint, relative_distance
from ..verdict import Difference
from .align import Group, Row, paired_ranks, paired_tensors
from .aspects import table_distance
from .course import LOSS, RATE, Course
from .group import Comparison

_MAPPED = ("weights", "buffers")
_ALWAYS = ("weights", "gradients", "buffers")
#: Drawn only if the difference starts there.
_ENTERING = {
    "weights_in": "entering weights",
    "buffers_in": "entering buffers",
    "optimizer_in": "optimizer state",
    "side_in": "side state",
}
# Tensors are read at as many steps as take about a second, within these bounds.
_TENSOR_READS, _FEWEST_STEPS, _MOST_STEPS = 20_000, 80, 1000
# Every step of a page's close-up is among them.
_AROUND = range(-10, 31)

Pairs = Sequence[tuple[int, Row, Row]]


def of_comparison(comparison: Comparison, crash: int | None = None) -> Picture:
    """`crash` is the step of the crash that is judged, whether or not a side went through it."""
    assert comparison.sides
    difference = comparison.difference
    wanted = _wanted_steps(comparison, crash)
    a, b = (Course(group, wanted) for group in comparison.sides)
    common = sorted(set(a.positions) & set(b.positions))
    pairs = [(index, a.kept[at], b.kept[at]) for index, at in enumerate(common) if at in a.kept]
    distances, noise_floors = _distances(comparison, pairs)
    curves = _curves([a, b])
    # Rounding is not judged on the loss, which would seem to lie in the tensors' noise floor.
    if LOSS in curves and not noise_floors and (gaps := _gaps(*curves[LOSS])).steps.size:
        distances[LOSS] = gaps
    marks = _marks([a, b], difference.step if difference else None)
    # The restart may have been paused in its turn, for a crash that another comparison judges.
    marks["crash"] = [crash] if crash else marks["crash"]
    return Picture(
        labels=(_label("first run", a.group), _label("second run", b.group)),
        curves=curves,
        distances=distances,
        noise_floors=noise_floors,
        map=_map(pairs, difference),
        marks=marks,
    )


def of_traces(traces: Sequence[Trace], fault: int | None = None, metric: str = "") -> Picture:
    """The curves alone, of one run or of two that could not be compared. `metric` comes first."""
    groups = [_longest(trace) for trace in traces[:2] if trace.trainings]
    if not groups:
        return Picture()
    steps = set(_spread(groups[0][0].first_step, groups[0][0].last_step, _FEWEST_STEPS))
    courses = [Course(group, steps) for group in groups]
    curves = _curves(courses)
    first = {name: curves[name] for name in curves if name == f"{metric}, as reported"}
    marks = _marks(courses, None) | ({"first fault": [fault]} if fault else {})
    names = ("first run", "second run") if len(groups) > 1 else ("the run", "")
    labels = _label(names[0], groups[0]), _label(names[1], groups[-1])
    return Picture(labels=labels, curves=first | curves, marks=marks)


def _longest(trace: Trace) -> Group:
    return max(trace.groups.values(), key=lambda group: group[0].last_step)


def _label(title: str, group: Group) -> str:
    training = group[0]
    parts = [title, *([training.identity.name] if training.identity.name != "main" else [])]
    parts += [f"mean of {len(group)} ranks"] if len(group) > 1 else []
    parts += [f"restarted from step {training.first_step - 1:,}"] if training.first_step > 1 else []
    return ", ".join(parts)


def _marks(courses: Sequence[Course], difference: int | None) -> dict[str, list[int]]:
    # Of a restart's checkpoints, only the one that it began from bears on what follows.
    restored = courses[-1].group[0].first_step - 1
    return {
        "checkpoint": [restored] if restored else [s for each in courses for s in each.saves if s],
        "crash": [step for each in courses for step in each.crashes],
        "first difference": [difference] if difference else [],
    }


def _wanted_steps(comparison: Comparison, crash: int | None) -> set[int]:
    assert comparison.sides
    ours, theirs = (group[0] for group in comparison.sides)
    first, last = max(ours.first_step, theirs.first_step), min(ours.last_step, theirs.last_step)
    tensors = len(next(ours.steps()).weights) * max(map(len, comparison.sides))
    count = min(max(_TENSOR_READS // max(tensors, 1), _FEWEST_STEPS), _MOST_STEPS)
    start = comparison.difference.step if comparison.difference else crash or first
    near = {step + offset for step in (start, comparison.first_step or start) for offset in _AROUND}
    # A difference changes fastest while it is young.
    young = start + np.geomspace(1, max(last - start, 1), 20).astype(int)
    return {*_spread(first, last, count), *near, *young.tolist()}


def _spread(first: int, last: int, count: int) -> list[int]:
    return [round(step) for step in np.linspace(first, last, count)]


def _curves(courses: Sequence[Course]) -> dict[str, list[Curve]]:
    """The losses, then what differs, then the rest. A rate that never changes tells nothing."""
    sides = [course.series | course.metrics for course in courses]
    names = dict.fromkeys(name for side in sides for name in side)
    curves = {name: [side.get(name, Curve([], [])) for side in sides] for name in names}
    if LOSS not in curves:
        curves = {"norm of the weights": [_norms(course) for course in courses]} | curves

    def is_dull(name: str) -> bool:
        return name.startswith(RATE) and len({v for c in curves[name] for v in c.values}) == 1

    def rank(name: str) -> tuple[bool, bool]:
        return name != LOSS, not (len(sides) > 1 and _gaps(*curves[name]).values.any())

    return {name: curves[name] for name in sorted(curves, key=rank) if not is_dull(name)}


def _norms(course: Course) -> Curve:
    steps = [row[0] for row in course.kept.values() if not row[0].turn]
    squares = [sum(each.squares for each in step.weights.values()) for step in steps]
    return Curve([step.number for step in steps], np.sqrt(squares))


def _gaps(a: Curve, b: Curve) -> Curve:
    """The relative distance of two series, at every step that both have."""
    steps, ours, theirs = np.intersect1d(a.steps, b.steps, return_indices=True)
    x, y = np.asarray(a.values)[ours], np.asarray(b.values)[theirs]
    with np.errstate(all="ignore"):
        gaps = abs(x - y) / np.maximum(abs(x), abs(y))
    is_equal = (x == y) | (np.isnan(x) & np.isnan(y))
    return Curve(steps, np.where(is_equal, 0, np.where(np.isnan(gaps), math.inf, gaps)))


def _distances(comparison: Comparison, pairs: Pairs) -> tuple[dict[str, Curve], dict[str, Curve]]:
    """For each table, the largest over the ranks and optimizers, and what was tolerated."""
    aspect = comparison.difference.aspect if comparison.difference else ""
    distances: dict[str, Curve] = {}
    noise_floors: dict[str, Curve] = {}
    for table in (*([aspect] if aspect in _ENTERING else []), *_ALWAYS):
        found: dict[int, float] = {}
        limits: dict[int, float] = {}
        for index, ours, theirs in pairs:
            step = ours[0]
            if len(getattr(step, table)) or len(getattr(theirs[0], table)):
                ranks = (table_distance(table, x, y) for _, x, y in paired_ranks(ours, theirs))
                found[step.number] = max(found.get(step.number, 0), *ranks)
                if comparison.noise_floor and (limit := comparison.noise_floor.limit(table, index)):
                    limits[step.number] = limit
        name = _ENTERING.get(table, table)
        distances |= {name: Curve(list(found), list(found.values()))} if found else {}
        noise_floors |= {name: Curve(list(limits), list(limits.values()))} if limits else {}
    return distances, noise_floors


def _map(pairs: Pairs, difference: Difference | None) -> Map | None:
    steps = sorted({ours[0].number for _, ours, _ in pairs})
    columns = {step: column for column, step in enumerate(steps)}
    rows: dict[str, list[float]] = defaultdict(lambda: [math.nan] * len(steps))
    for _, ours, theirs in pairs:
        column = columns[ours[0].number]
        for name, distance in _tensor_distances(ours, theirs, difference):
            # In this order, since `max` keeps its first argument against a NaN.
            rows[name][column] = max(distance, rows[name][column])
    return Map(list(rows), steps, np.array(list(rows.values()))) if rows else None


def _tensor_distances(
    ours: Row, theirs: Row, difference: Difference | None
) -> Iterator[tuple[str, float]]:
    for _, a, b in paired_ranks(ours, theirs):
        if difference and difference.aspect in ("optimizer_in", "side_in"):
            name = difference.name
            x, y = (getattr(step, difference.aspect).get(name) for step in (a, b))
            if x or y:
                yield name, _distance(x, y) if x and y else math.inf
        for table in _MAPPED:
            for name, pair in paired_tensors(getattr(a, table), getattr(b, table)).items():
                yield name, _distance(*pair)


def _distance(a: Fingerprint, b: Fingerprint) -> float:
    """Never 0 for other bits, even if the sketches cannot tell them apart."""
    return 0.0 if a.bitwise_equal(b) else relative_distance([(a, b)]) or sys.float_info.epsilon
