"""Do two recordings agree?"""

import contextlib
from dataclasses import replace
from pathlib import Path

from ..compare.environments import environment_differences
from ..compare.options import DECIDING, CompareOptions
from ..compare.traces import compare
from ..diagnose.divergence import Divergence
from ..diagnose.recorded import explain_recorded
from ..diagnose.search import Diagnosis
from ..errors import NoVerdict
from ..experiments.experiment import RunPair
from ..experiments.origins import counted_from, foreign_loads, origin
from ..launch.evidence import missing_rank
from ..launch.recording import Recording
from ..launch.run import Run
from ..outputs.compare import FileOptions
from ..outputs.files import outputs_of
from ..verdict import Verdict
from .judge import build_verdict, require_same_draws

# Another version of a library may keep this state in another form, and still take the same steps.
_INTERNAL = {"optimizer_in", "scaler"}


def compare_recordings(a: Path, b: Path) -> Verdict:
    """Compare two recordings step by step, from the checkpoint on if one resumes the other."""
    first, second = Recording(a), Recording(b)
    environments = environment_differences(first.trace, second.trace)
    notes = [f"{name}: {ours} against {theirs}" for name, (ours, theirs) in environments.items()]
    details = {"kind": "recordings", "environments": environments}
    if problem := first.problem() or second.problem():
        notes = [*_so_far(first, second), *notes]
    try:
        if problem:
            raise NoVerdict(problem)
        verdict = _judge_recordings(first, second)
    except NoVerdict as reason:
        verdict = Verdict(check="", verdict="inconclusive", summary=str(reason))
    notes = [*verdict.notes, *first.notes(), *second.notes(), *notes]
    return replace(verdict, notes=tuple(notes), details={**verdict.details, **details})


def _so_far(first: Recording, second: Recording) -> list[str]:
    """A run that failed can never pass, but what it did until then is worth knowing."""
    if all(each.trace.trainings and not missing_rank(each.trace) for each in (first, second)):
        with contextlib.suppress(NoVerdict):
            return [f"as far as both go: {_judge_recordings(first, second, whole=False).summary}"]
    return []


def _judge_recordings(first: Recording, second: Recording, *, whole: bool = True) -> Verdict:
    notes, checkpoint = [], None
    # Runs that their frameworks restarted alike are compared attempt by attempt.
    if len(first.trace.groups) == 1 or first.trace.groups.keys() != second.trace.groups.keys():
        checkpoint = origin(second.trace, first.trace)
        if not checkpoint and (checkpoint := origin(first.trace, second.trace)):
            first, second = second, first
            notes.append(f"{first.folder} counts as the first run, since the other resumes it")
    reference = first.run
    other = counted_from(second.run, checkpoint.step) if checkpoint else second.run
    ends = reference.trace.last_step, other.trace.last_step
    several = max(len(reference.trace.groups), len(other.trace.groups)) > 1
    # With several trainings, the first to reach the limit ended the others, wherever they were.
    cut = [
        recording
        for recording, end in zip((first, second), ends, strict=True)
        if recording.was_stopped and (several or end == min(ends))
    ]
    if cut and ends[0] != ends[1]:
        notes.append(f"--steps ended {cut[0].folder}, so only the steps that both have count")
    lost = [
        each for each in (first, second) if any(t.has_lost_steps for t in each.trace.last_attempts)
    ]
    notes += [f"{each.folder} lacks its last steps, since its process was killed" for each in lost]
    options = CompareOptions(
        deciding=DECIDING if checkpoint else DECIDING - _INTERNAL,
        same_length=whole and not (cut or lost),
        same_trainings=whole and not cut,
        until=min(ends) if cut and not several else None,
    )
    if checkpoint and _diverged_before_restart(reference, other, options):
        checkpoint = None
    context = checkpoint and f"resumed from {checkpoint.path.name}, of step {checkpoint.step}"
    # A recording may have been copied without its files.
    has_files = [bool(outputs_of(run)) for run in (reference, other)]
    caveats: tuple[str, ...] = ()
    if any(has_files) and (checkpoint or not all(has_files)):
        why = "one run resumes the other" if checkpoint else "only one recording has any"
        caveats = (f"the files that the runs wrote were not compared, since {why}",)
    pair = RunPair(
        first=reference,
        second=other,
        options=options,
        context=context or "",
        checkpoint=checkpoint,
        caveats=caveats,
        files=None if caveats else FileOptions(can_replay=False),
    )
    comparison = pair.compare()
    if checkpoint and not comparison.steps:
        raise NoVerdict(
            f"{second.folder} resumes after step {checkpoint.step}, where {first.folder} ends, so "
            "they have no step in common. Record a run that goes on past that checkpoint"
        )
    require_same_draws(pair, comparison)
    divergence = Divergence(reference, other, comparison, checkpoint)
    causes, open_points = explain_recorded(divergence) if comparison.difference else ([], [])
    if comparison.clue("weights_in") and not checkpoint:
        notes += _unaligned(reference, other)
    details = {}
    if light := comparison.light:
        notes += light.notes(comparison.difference)
        details["light"] = light.to_json(comparison.difference)
    diagnosis = Diagnosis(causes, [*open_points, *notes], details=details)
    return build_verdict(pair, comparison, diagnosis)


def _diverged_before_restart(reference: Run, other: Run, options: CompareOptions) -> bool:
    """A run that restarted itself is judged by its restart, unless it differed before that."""
    ours, theirs = reference.trace.groups, other.trace.groups
    before = replace(options, same_length=False, same_trainings=False)
    return len(ours) == 1 and len(theirs) > 1 and bool(compare(ours, theirs, before).difference)


def _unaligned(a: Run, b: Run) -> list[str]:
    first, second = a.trace.trainings[0], b.trace.trainings[0]
    sides = {"first": foreign_loads(first, second), "second": foreign_loads(second, first)}
    return [
        f"the {side} run loaded {loads[-1].details['path'] or 'a checkpoint'}, which holds no step "
        "of the other, so both are compared from their first steps"
        for side, loads in sides.items()
        if loads
    ]
