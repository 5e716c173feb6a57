"""Compares two runs step by step, and finds where they first part."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ..trace.reader import TrainingTrace
from ..verdict import Difference
from . import aspects
from .align import Group, Row, paired_ranks, paired_rows
from .envelope import Envelope

Groups = Mapping[tuple[str, int], Group]

#: Entering weights and buffers are not among them: if they matter, the step's results show it.
DECIDING = frozenset(["optimizer_in", "side_in", "scaler", "gradients", "weights", "buffers"])


@dataclass(frozen=True, kw_only=True)
class Rules:
    deciding: frozenset[str] = DECIDING
    #: For each training of the first run. Without them, every bit must agree.
    envelopes: Mapping[tuple[str, int], Envelope] | None = None
    same_length: bool = True
    until: int | None = None


@dataclass
class Comparison:
    #: The earliest thing that differs in the first step at which the runs disagree.
    difference: Difference | None = None
    #: The first step after which the weights differ.
    first_step: int | None = None
    steps: int = 0
    #: The first step that both have.
    start: int = 0
    #: The first difference of each kind up to `difference`, harmless ones too.
    clues: list[Difference] = field(default_factory=list)
    #: The two sides of the step that `difference` is in.
    rows: tuple[Row, Row] | None = None
    margin: float = math.inf

    def clue(self, aspect: str) -> Difference | None:
        return next((clue for clue in self.clues if clue.aspect == aspect), None)


def compare(a: Groups, b: Groups, rules: Rules) -> Comparison:
    """Trainings are paired by their identity. The earliest difference among them is the result."""
    parts = [_compare_group(a[key], b[key], rules, key, len(a) > 1) for key in a if key in b]
    differing = [part for part in parts if part.difference]
    earliest = min(differing, key=lambda part: part.difference.step, default=None)  # type: ignore[union-attr]
    whole = replace(
        earliest or (parts[0] if parts else Comparison()),
        first_step=min((part.first_step for part in parts if part.first_step), default=None),
        steps=sum(part.steps for part in parts),
        margin=min((part.margin for part in parts), default=math.inf),
    )
    if not whole.difference and (lone := sorted(a.keys() ^ b.keys())):
        training = (a.get(lone[0]) or b[lone[0]])[0]
        detail = f"only the {'first' if lone[0] in a else 'second'} run has this training"
        whole.difference = Difference(
            step=training.first_step,
            aspect="length",
            detail=detail,
            training=str(training.identity),
        )
    return whole


def differing_metrics(a: Groups, b: Groups) -> tuple[str, ...]:
    """The reported metrics that differ, each with the step from which it does."""
    first: dict[str, int] = {}
    for key in a.keys() & b.keys():
        ours, theirs = _metrics(a[key][0]), _metrics(b[key][0])
        for (step, name), value in theirs.items():
            other = ours.get((step, name), value)
            if value != other and not (math.isnan(value) and math.isnan(other)):
                first[name] = min(step, first.get(name, step))
    return tuple(f"{name} from step {step}" for name, step in sorted(first.items()))


def _metrics(training: TrainingTrace) -> dict[tuple[int, str], float]:
    events = (e for e in training.events("metrics") if e.step >= training.first_step)
    return {(e.step, name): value for e in events for name, value in e.details["values"].items()}


def _compare_group(
    a: Group, b: Group, rules: Rules, key: tuple[str, int], named: bool
) -> Comparison:
    envelope = rules.envelopes[key] if rules.envelopes else None
    result, seen, last = Comparison(), set(), 0
    larger = max(a, b, key=len)
    labels = [str(each.identity) if named or len(larger) > 1 else "" for each in larger]
    for index, (ours, theirs) in enumerate(paired_rows(a, b, rules.until)):
        result.start = result.start or ours[0].number
        result.steps += ours[0].number != last
        last = ours[0].number
        if result.first_step:
            continue
        tables = ("weights",) if result.difference else aspects.TABLES
        found = list(
            _tensor_differences(ours, theirs, tables, envelope, index, labels, rules, result)
        )
        if any(each.aspect == "weights" for each in found):
            result.first_step = last
        if result.difference:
            continue
        found += aspects.data_differences(ours, theirs)
        for rank, x, y in paired_ranks(ours, theirs):
            found += (replace(each, training=labels[rank]) for each in aspects.circumstances(x, y))
        for each in found:
            if (kind := (each.aspect, each.name if each.aspect == "rng" else "")) not in seen:
                seen.add(kind)
                result.clues.append(each)
        if deciding := [each for each in found if each.aspect in rules.deciding]:
            entering = [each for each in found if each.aspect == "weights_in"]
            result.difference, result.rows = (entering + deciding)[0], (ours, theirs)
    if not result.difference and rules.same_length:
        result.difference = _length_difference(a, b, rules.until, labels[0] if named else "")
    return result


def _tensor_differences(
    ours: Row,
    theirs: Row,
    tables: Iterable[str],
    envelope: Envelope | None,
    index: int,
    labels: list[str],
    rules: Rules,
    result: Comparison,
) -> Iterator[Difference]:
    for table in tables:
        limit = envelope.limit(table, index) if envelope else None
        if envelope and limit is None:
            continue
        for rank, x, y in paired_ranks(ours, theirs):
            if limit is not None:
                distance = aspects.table_distance(table, x, y)
                if distance and table in rules.deciding:
                    result.margin = min(result.margin, limit / distance)
                if distance <= limit:
                    continue
            if difference := aspects.table_difference(table, x, y, limit):
                yield replace(difference, training=labels[rank])
                break


def _length_difference(a: Group, b: Group, until: int | None, label: str) -> Difference | None:
    ends = [min(training.last_step for training in group) for group in (a, b)]
    if ends[0] == ends[1] or (until is not None and min(ends) >= until):
        return None
    detail = f"the first run ends at step {ends[0]}, the second at step {ends[1]}"
    return Difference(step=min(ends) + 1, aspect="length", detail=detail, training=label)
