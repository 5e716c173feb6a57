"""Reads each training once, and feeds its steps and events to all rules."""

import copy
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..compare import shards
from ..compare.align import Follower, Group
from ..trace.events import WORKER, Event
from ..trace.evidence import TITLES, Evidence
from ..trace.inspections import FINDING, INSPECTED, Inspection
from ..trace.light import LightStep, thinned
from ..trace.reader import Trace
from ..trace.records import Step
from .rule import Answer, Fault, Inapplicable, Lack, RankSteps, Rule, RunFacts, Sound

Record = RankSteps | list[LightStep] | Event[Any]


class Findings(NamedTuple):
    #: The earliest for each cause id, earliest first.
    faults: list[Fault]
    #: The rules that lacked evidence in some training, and why.
    lacking: dict[type[Rule], str]
    #: The rules that applied to some training and had the evidence to judge it.
    ran: list[type[Rule]]
    #: Suspicions of the rules that found no fault, and torch's warnings.
    notes: list[str]


def audit(trace: Trace, rules: Sequence[type[Rule]]) -> Findings:
    """Put each training of `trace` to `rules`, decoding no step twice."""
    workers, run = _worker_events(trace, rules), _facts(trace)
    notes: dict[type[Rule], list[str]] = defaultdict(list)
    answers = [_ask(rules, group, run, workers, notes) for group in trace.groups.values()]
    faults: list[Fault] = []
    lacking: dict[type[Rule], str] = {}
    ran = []
    for rule in rules:
        own = [each[rule] for each in answers if rule in each]
        faults += [answer for answer in own if isinstance(answer, Fault)]
        lacks = [answer for answer in own if isinstance(answer, Lack)]
        if lacks:
            lacking[rule] = lacks[0].reason
        if len(lacks) < len(own):
            ran.append(rule)
    earliest: dict[str, Fault] = {}
    for fault in sorted(faults, key=lambda fault: fault.step):
        earliest.setdefault(fault.cause.id, fault)
    if "same-shuffle" in earliest:
        # One seed for each epoch causes both, and one fix cures both.
        earliest.pop("repeated-noise", None)
    remarks = [note for rule in notes if rule.cause_id not in earliest for note in notes[rule]]
    remarks += [
        f"torch warns at {each['where'] or each['library_line']}: {each['detail']}"
        for each in run.findings[Inspection.WARNINGS]
        if each["outcome"] == "note"
    ]
    return Findings(list(earliest.values()), lacking, ran, list(dict.fromkeys(remarks)))


def find_fault(rule: type[Rule], group: Group, trace: Trace) -> Fault | None:
    """Put one training of `trace` to one rule. None does not prove that the fault is absent."""
    answer = _ask([rule], group, _facts(trace), _worker_events(trace, [rule]), {}).get(rule)
    return answer if isinstance(answer, Fault) else None


def _facts(trace: Trace) -> RunFacts:
    findings = defaultdict(list)
    for event in trace.events(FINDING):
        findings[event.details["inspection"]].append(event.details)
    unseen = {each.evidence for each in trace.unseen}
    return RunFacts(unseen, trace.is_cut_short, bool(trace.events(INSPECTED)), findings)


def _ask(
    kinds: Sequence[type[Rule]],
    group: Group,
    run: RunFacts,
    workers: list[Event[Any]],
    notes: dict[type[Rule], list[str]],
) -> dict[type[Rule], Answer]:
    """The answer of each rule that applies. Their suspicions are added to `notes`."""
    first, records = _peek(heapq.merge(_records(group), workers, key=_time))
    answers: dict[type[Rule], Answer] = {}
    active = []
    for kind in kinds:
        rule = kind(group, first, run)
        if not rule.applies():
            continue
        if missing := [each for each in kind.needs if each in run.unseen]:
            answers[kind] = Lack(f"the probe did not see {TITLES[missing[0]]}")
        elif Evidence.INSPECTION in kind.needs and not run.was_inspected:
            answers[kind] = Lack("it takes a live run")
        else:
            rule.start()
            active.append(rule)
    started = list(active)
    while active and (record := next(records, None)):
        for rule in tuple(active):
            if (answer := _feed(rule, record)) is not None:
                answers[type(rule)] = answer
                active.remove(rule)
    answers |= {type(rule): rule.finish() or Sound() for rule in active}
    for rule in started:
        notes.setdefault(type(rule), []).extend(rule.notes)
    for kind, found in answers.items():
        if isinstance(found, Fault) and found.earliest is None and group[0].is_light:
            full = (step.number for step in group[0].steps())
            before = itertools.takewhile(found.step.__gt__, full)
            answers[kind] = found._replace(earliest=max(before, default=found.step - 1) + 1)
    return {kind: each for kind, each in answers.items() if not isinstance(each, Inapplicable)}


def _feed(rule: Rule, record: Record) -> Answer | None:
    if isinstance(record, list):
        return rule.light(record)
    return rule.step(record) if isinstance(record, RankSteps) else rule.event(record)


def _records(group: Group) -> Iterator[Record]:
    """Rank 0's events and steps as it wrote them, each step with those of the other ranks."""
    is_sharded = any(training.is_sharded for training in group)
    others = [Follower(training, training.every_step()) for training in group[1:]]
    for record in group[0].records():
        if isinstance(record, Event):
            yield record
            continue
        row = [record, *filter(None, (each.beside(record) for each in others))]
        if watch := next((each.watch for each in row if isinstance(each, LightStep)), None):
            yield [thinned(each, watch) if isinstance(each, Step) else each for each in row]
        if not isinstance(record, Step):
            continue
        recorded = whole = [each for each in row if isinstance(each, Step)]
        if len(recorded) < len(group):
            recorded = whole = []
        elif is_sharded:
            whole = list(map(copy.copy, recorded))
            shards.join(whole)
        yield RankSteps(record, recorded, whole)


def _peek(records: Iterator[Record]) -> tuple[RankSteps, Iterator[Record]]:
    """The first step, and all the records still."""
    opening = [next(records)]
    while not isinstance(last := opening[-1], RankSteps):
        opening.append(next(records))
    return last, itertools.chain(opening, records)


def _worker_events(trace: Trace, rules: Sequence[type[Rule]]) -> list[Event[Any]]:
    """A worker is a process of its own, and the trace does not say which training it serves."""
    return trace.events(WORKER) if any(Evidence.WORKERS in rule.needs for rule in rules) else []


def _time(record: Record) -> float:
    if isinstance(record, list):
        return record[0].time
    return record.lead.time if isinstance(record, RankSteps) else record.time
