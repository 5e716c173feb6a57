"""Does one run show a fault that repeats perfectly?"""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from ..arguments import require_whole
from ..audit import RULES
from ..audit.driver import Findings, audit
from ..audit.model import RankDrift
from ..audit.rule import Fault, RankSteps, Rule
from ..errors import NoVerdict, UsageError
from ..launch.evidence import failure_of, missing_rank
from ..launch.recording import Recording
from ..launch.run import Run
from ..trace.inspections import FINDING
from ..trace.reader import Trace
from ..training import Training, inspected_run, require_evidence
from ..verdict import Verdict
from ..wording import counted
from .common import check, curves_of, parse_allow


@check("audit", trainings=False)
def check_audit(
    training: Training | os.PathLike[str], *, allow: Collection[str] = (), steps: int | None = None
) -> Verdict:
    """Look in one run for the faults that repeat perfectly. docs/audit.md lists the rules.

    In place of a Training, a Path names a recording, or a folder of a recording's parts, and
    `steps` takes only the first so many. `allow` lists cause ids not to look for. The notes and
    `details["unchecked"]` name the rules that lacked evidence, and the verdict is inconclusive if
    no rule could run. Raises UsageError for another kind of argument, or an id that no rule has.
    """
    allow = parse_allow(allow, dict.fromkeys(rule.cause_id for rule in RULES))
    if "same-shuffle" in allow and "repeated-noise" not in allow:
        # One seed for each epoch causes both, and the verdict names only the first.
        allow = (*allow, "repeated-noise")
    notes = [f"allowed: {', '.join(allow)}"] if allow else []
    rules = [rule for rule in RULES if rule.cause_id not in allow]
    if steps is not None:
        require_whole("steps", steps)
    if isinstance(training, Training):
        is_same = steps in (None, training.steps)
        trace, remarks = _trace_of(training if is_same else replace(training, steps=steps))
    elif isinstance(training, os.PathLike):
        recording = Recording(Path(training))
        if problem := recording.problem():
            so_far = _so_far(recording.trace, rules, steps)
            return Verdict(check="", verdict="inconclusive", summary=problem, notes=so_far)
        trace, remarks = (
            recording.trace.until(steps or recording.trace.last_step),
            recording.notes(),
        )
        if not trace.trainings:
            raise NoVerdict(f"the recording begins after step {steps}. Give more steps")
    else:
        raise UsageError(
            f"check_audit takes a harness.Training, or the Path of a recording, not {training!r}."
        )
    findings = audit(trace, rules)
    verdict = _judge(trace, findings, f"{counted(len(findings.ran), 'rule')} found nothing")
    checked = [{"id": rule.cause_id, "rule": rule.title} for rule in findings.ran]
    idle = len(rules) - len({*findings.ran, *findings.lacking})
    return replace(
        verdict,
        summary=verdict.summary + (f"; {idle} did not apply" if idle and verdict.passed else ""),
        notes=(*notes, *remarks, *verdict.notes),
        details={**({"checked": checked} if checked else {}), **verdict.details},
    )


def _so_far(trace: Trace, rules: list[type[Rule]], steps: int | None) -> tuple[str, ...]:
    """A run that failed or goes on can never pass, but what it did until then is worth knowing."""
    trace = trace.until(steps or trace.last_step)
    if not trace.trainings or missing_rank(trace):
        return ()
    verdict = _judge(trace, audit(trace, rules), "no fault")
    ids = ", ".join(cause.id for cause in verdict.causes)
    return (f"as far as it goes: {verdict.summary}{f' ({ids})' if ids else ''}",)


def _trace_of(training: Training) -> tuple[Trace, list[str]]:
    """With notes."""
    run = inspected_run(training)
    if failure := broke_on_inspection(run):
        return training.run().trace, [f"a plain run was audited, since the inspected one {failure}"]
    return require_evidence(training, run, "the run").trace, []


def broke_on_inspection(run: Run) -> str | None:
    """How it failed, if the inspectors may be why. A script may count its model's calls."""
    is_suspect = run.trace.manifest.ending == "exited" and run.trace.events(FINDING)
    return failure_of(run) if is_suspect else None


@check("ranks")
def check_ranks(training: Training) -> Verdict:
    """Do all ranks hold the same weights after every step?"""
    trace = training.run().trace
    if max(map(len, trace.groups.values())) < 2:
        raise NoVerdict("the run has one rank, so there is nothing to compare")
    return _judge(trace, audit(trace, [_ReplicaDrift]), "all ranks are bitwise identical")


class _ReplicaDrift(RankDrift):
    """An audit passes over what the ranks do not share. Here that would leave nothing to pass."""

    def start(self) -> None:
        if not _are_replicas(self.first):
            raise NoVerdict("the ranks hold different parts of the model, and no replicas")
        if len({each.last_step for each in self.group}) > 1:
            raise NoVerdict("the ranks end at different steps")


def _are_replicas(steps: RankSteps) -> bool:
    """Whether some tensor is held more than once, whole or in parts."""
    if len({step.weights.layout for step in steps.whole}) > 1:
        return False
    return any(
        not columns[0].shard and (columns[0].part is None or len(set(columns)) > 1)
        for columns in zip(*(step.weights.layout for step in steps.recorded), strict=True)
    )


def _judge(trace: Trace, findings: Findings, praise: str) -> Verdict:
    faults, lacking, ran, suspicions = findings
    unchecked = [
        {"id": rule.cause_id, "rule": rule.title, "reason": reason}
        for rule, reason in lacking.items()
    ]
    verdict = Verdict(
        check="",
        verdict="inconclusive",
        summary="no rule could run: "
        + ("the evidence is missing" if lacking else "all that apply to this training are allowed"),
        notes=(*suspicions, *_notes_on(lacking)),
        details={"unchecked": unchecked} if unchecked else {},
    )
    if not ran:
        return verdict
    steps = sum(group[0].last_step - group[0].first_step + 1 for group in trace.groups.values())
    first_step = faults[0].step if faults else None
    summary = (
        f"a fault from step {first_step}" if faults else f"{praise} in {counted(steps, 'step')}"
    )
    if faults and (earliest := min(f.earliest or f.step for f in faults)) < faults[0].step:
        summary = f"a fault from a step between {earliest} and {first_step}"
    if trace.is_light:
        verdict = _with_light_part(verdict, trace, faults)
        summary += (
            "" if faults else f", {verdict.details['light']['in_full']:,} of them seen in full"
        )
    if lacking and not faults:
        summary += f"; {len(lacking)} lacked evidence"
    return replace(
        verdict,
        verdict="fail" if faults else "pass",
        summary=summary,
        first_step=first_step,
        steps_compared=steps,
        causes=tuple(fault.cause for fault in faults),
        picture=curves_of([trace], first_step),
    )


def _with_light_part(verdict: Verdict, trace: Trace, faults: list[Fault]) -> Verdict:
    facts: dict[str, object]
    if faults:
        earliest = min(each.earliest or each.step for each in faults)
        notes, facts = [], {"range": [min(earliest, faults[0].step), faults[0].step]}
    else:
        notes = [
            "a light recording: between its full steps, only replicas that drift, a model in eval "
            "mode and weights that are not finite can show"
        ]
        facts = {"in_full": sum(group[0].full_steps for group in trace.groups.values())}
    if any(each.has_lost_steps for each in trace.trainings):
        notes.append("the recording lacks its last steps, since its process was killed")
    return replace(
        verdict, notes=(*notes, *verdict.notes), details={**verdict.details, "light": facts}
    )


def _notes_on(lacking: Mapping[type[Rule], str]) -> tuple[str, ...]:
    names = defaultdict(list)
    for rule, reason in lacking.items():
        names[reason].append(f"{rule.title} ({rule.cause_id})")
    return tuple(f"not checked, since {reason}: {'; '.join(names[reason])}" for reason in names)
