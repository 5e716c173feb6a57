"""Does one run show a fault that repeats perfectly?"""

from collections.abc import Collection
from dataclasses import replace

from ..diagnose.audit import RULES, Finding
from ..errors import NoVerdict
from ..training import Training
from ..verdict import Verdict
from ..wording import counted
from .common import allowed, check


@check("audit")
def check_audit(training: Training, *, allow: Collection[str] = ()) -> Verdict:
    """Look in one run for drifting ranks, duplicate data, a shuffle that never changes,
    training in eval mode, frozen weights and NaN."""
    allow = allowed(allow, list(RULES))
    verdict = _audit(training, [id for id in RULES if id not in allow], "no fault")
    return replace(verdict, notes=(f"allowed: {', '.join(allow)}",) if allow else ())


@check("ranks")
def check_ranks(training: Training) -> Verdict:
    """Do all ranks hold the same weights after every step?"""
    groups = training.run().trace.groups.values()
    if max(map(len, groups)) < 2:
        raise NoVerdict("the run has one rank, so there is nothing to compare")
    for group in groups:
        layouts = {next(each.steps()).weights.layout for each in group}
        if len(layouts) > 1 or all(column.shard for column in layouts.pop()):
            raise NoVerdict("the ranks hold different parts of the model, and no replicas")
        if len({each.last_step for each in group}) > 1:
            raise NoVerdict("the ranks end at different steps")
    return _audit(training, ["rank-drift"], "all ranks hold the same bits")


def _audit(training: Training, ids: list[str], praise: str) -> Verdict:
    trace = training.run().trace
    found: dict[str, Finding] = {}
    for id in ids:
        findings = [
            f for rule in RULES[id] for group in trace.groups.values() for f in rule(group, trace)
        ]
        if findings:
            found[id] = min(findings, key=lambda finding: finding.step)
    ordered = sorted(found.values(), key=lambda finding: finding.step)
    steps = sum(group[0].last_step - group[0].first_step + 1 for group in trace.groups.values())
    return Verdict(
        check="",
        verdict="fail" if ordered else "pass",
        summary=f"a fault from step {ordered[0].step}"
        if ordered
        else f"{praise} in {counted(steps, 'step')}",
        first_step=ordered[0].step if ordered else None,
        steps_compared=steps,
        causes=tuple(finding.cause for finding in ordered),
    )
