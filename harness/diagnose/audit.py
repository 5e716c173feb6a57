"""Faults that repeat perfectly, and so show in a single run. One rule for each."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..compare.align import Group, rows
from ..compare.aspects import generator_title, made_at
from ..trace.reader import Trace, TrainingTrace
from ..trace.records import Step
from ..trace.tensors import relative_distance
from ..verdict import Cause
from ..wording import counted, first_of
from .causes import cause

# Fewer distinct samples than this may be the same by chance.
_TELLING_SAMPLES = 8


class Finding(NamedTuple):
    step: int
    cause: Cause


def rank_drift(group: Group, _: Trace) -> Iterator[Finding]:
    for first, *others in rows(group):
        for rank, step in enumerate(others, start=1):
            # Ranks with other layouts hold other parts of the model, by design.
            if step.weights.layout != first.weights.layout or step.weights.same_bits(first.weights):
                continue
            pairs = {n: (f, step.weights[n]) for n, f in first.weights.items() if not f.shard}
            if names := [name for name, (a, b) in pairs.items() if not a.same_bits(b)]:
                distance = relative_distance([pairs[names[0]]])
                detail = f"{first_of(names)} on rank {rank} differ from rank 0, by {distance:.1e}"
                yield Finding(step.number, cause("rank-drift", detail))
                return


def duplicate_ranks(group: Group, _: Trace) -> Iterator[Finding]:
    layout = next(group[0].steps()).weights.layout
    if group[0].environment.get("splits_layers") or any(column.shard for column in layout):
        return  # Ranks that split each layer between them see the same samples by design.
    alike = set(itertools.combinations(range(len(group)), 2))
    seen: set[int] = set()
    for row in rows(group) if alike else ():
        samples = [sorted(s for batch in step.data for s in batch.samples) for step in row]
        alike = {(a, b) for a, b in alike if samples[a] == samples[b]}
        seen.update(samples[0][: _TELLING_SAMPLES * (len(seen) < _TELLING_SAMPLES)])
        if not alike:
            return
    if alike and len(seen) >= _TELLING_SAMPLES:
        detail = "ranks {} and {} train on the same samples at every step".format(*min(alike))
        yield Finding(
            group[0].first_step, cause("duplicate-data", detail, where=_loop_line(group[0]))
        )


def duplicate_workers(group: Group, trace: Trace) -> Iterator[Finding]:
    starts = defaultdict(set)
    for event in trace.events("worker"):
        for name, state in event.details["rng"].items():
            starts[event.details["seed"], name, state].add(event.details["worker"])
    for (_, name, _), workers in starts.items():
        if len(workers) > 1:
            detail = (
                f"{len(workers)} loader workers draw the same numbers from {generator_title(name)}"
            )
            fix = "make the generator in worker_init_fn, seeded with get_worker_info().seed"
            where = made_at(name)
            yield Finding(
                group[0].first_step, cause("duplicate-data", detail, where=where, fix=fix)
            )
            return
    pools = {e.details["loader"]: e.details["workers"] for e in group[0].events("iterator")}
    for loader, workers in pools.items():
        used = ((s.number, b) for s in group[0].steps() for b in s.batches if b.loader == loader)
        first = list(itertools.islice(used, 2 * workers)) if workers > 1 else []
        # Each worker's first batch is the same, and then each one's second.
        distinct = [{batch for _, batch in part} for part in (first[:workers], first[workers:])]
        if first and [len(part) for part in distinct] == [1, 1] and distinct[0] != distinct[1]:
            detail = f"each of the loader's {workers} workers yields the same batches"
            fix = "split the IterableDataset by get_worker_info().id"
            where = _loop_line(group[0])
            yield Finding(first[1][0], cause("duplicate-data", detail, where=where, fix=fix))


def same_shuffle(group: Group, _: Trace) -> Iterator[Finding]:
    training = group[0]
    used = {batch.loader for step in training.steps() for batch in step.batches}
    passes = {}
    # By label, since a script may build its loader anew for each epoch.
    epochs: dict[str, dict[int, list[int]]] = defaultdict(dict)
    for event in training.events():
        loader = event.details.get("loader")
        if event.kind == "iterator" and loader in used and event.details["shuffles"]:
            passes[loader] = event
        elif (
            event.kind == "order" and loader in passes and passes[loader].step < training.last_step
        ):
            epochs[passes[loader].details["label"]][passes[loader].step] = event.details["indices"]
    for orders in epochs.values():
        first, *later = orders.values()
        if later and len(set(first)) >= _TELLING_SAMPLES and all(each == first for each in later):
            detail = f"the shuffling loader gives the same order in all {len(orders)} epochs"
            yield Finding(
                sorted(orders)[1] + 1, cause("same-shuffle", detail, where=_loop_line(training))
            )


def train_mode(group: Group, _: Trace) -> Iterator[Finding]:
    drew = False
    for step in group[0].steps():
        models = [
            name for name, kind in step.eval_mode.items() if kind == "model" and _trains(step, name)
        ]
        layers = [
            name
            for name, kind in step.eval_mode.items()
            if _trains(step, name.rpartition(".")[0])
            # Batch norm alone in eval mode is how its statistics are frozen on purpose.
            and (
                kind == "dropout" or (kind == "batch norm" and any(_is_in(name, m) for m in models))
            )
        ]
        if layers:
            detail = f"training in eval mode: {step.eval_mode[layers[0]]} layer {first_of(layers)}"
        elif models and drew and not step.draws:
            detail = "the model trains in eval mode, and its dropout has stopped"
        else:
            drew |= step.draws
            continue
        yield Finding(step.number, cause("train-mode", detail))
        return


def frozen_weights(group: Group, _: Trace) -> Iterator[Finding]:
    digests: dict[str, int] = {}
    changed: set[str] = set()
    pushed: dict[str, list[int]] = defaultdict(list)
    unowned: set[str] = set()
    for step in group[0].steps():
        for table in (step.weights_in, step.side_in, step.weights):
            for name, digest in zip(table, table.digests, strict=True):
                if digests.setdefault(name, digest) != digest:
                    changed.add(name)
        unowned.update(step.unowned_gradients)
        for name, gradient in (*step.gradients.items(), *step.unowned_gradients.items()):
            # Not the noise that a parameter gets whose true gradient is zero.
            if name not in changed and len(pushed[name]) < 2 and gradient.squares > 1e-12:
                pushed[name].append(step.number)
    frozen = [name for name, steps in pushed.items() if len(steps) > 1 and name not in changed]
    if frozen:
        why = "in no optimizer" if frozen[0] in unowned else "never moved by the optimizer"
        fix = (
            None
            if frozen[0] in unowned
            else "give them a rate above zero that their precision can hold"
        )
        detail = f"{first_of(frozen)} get gradients, but are {why}"
        yield Finding(pushed[frozen[0]][0], cause("frozen-weights", detail, fix=fix))
    elif not changed and group[0].last_step > group[0].first_step:
        detail = (
            f"no weight changes in {counted(group[0].last_step - group[0].first_step + 1, 'step')}"
        )
        yield Finding(group[0].first_step, cause("frozen-weights", detail))


def non_finite(group: Group, _: Trace) -> Iterator[Finding]:
    for step in itertools.chain.from_iterable(rows(group)):
        if names := [name for name, f in step.weights.items() if not math.isfinite(f.squares)]:
            source = "the loss" if not math.isfinite(sum(step.losses)) else "the update"
            detail = f"NaN or infinity in {first_of(names)}, which came in with {source}"
            yield Finding(step.number, cause("non-finite", detail))
            return


def _is_in(name: str, module: str) -> bool:
    return not module or name.startswith(f"{module}.")


def _trains(step: Step, module: str) -> bool:
    return any(_is_in(name, module) for name in step.gradients)


def _loop_line(training: TrainingTrace) -> str | None:
    used = {batch.loader for batch in next(training.steps()).batches}
    lines = (e.details["where"] for e in training.events("iterator") if e.details["loader"] in used)
    return next(lines, None)


Rule = Callable[[Group, Trace], Iterator[Finding]]

RULES: dict[str, list[Rule]] = {
    "rank-drift": [rank_drift],
    "duplicate-data": [duplicate_ranks, duplicate_workers],
    "same-shuffle": [same_shuffle],
    "train-mode": [train_mode],
    "frozen-weights": [frozen_weights],
    "non-finite": [non_finite],
}
