"""The way from two runs to a verdict, which all comparing checks share."""

import copy
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..causes import DRAW, evidence_for, excused_by, parts_for, pins_for
from ..compare.group import Comparison
from ..compare.traces import differing_metrics
from ..diagnose.budget import Budget
from ..diagnose.pair import PairSearch
from ..diagnose.rerun import RerunSearch
from ..diagnose.residue import gradient_factor
from ..diagnose.search import Diagnosis
from ..errors import NoVerdict
from ..experiments.clock import find_timings, saves_by_the_clock
from ..experiments.experiment import Experiment, RunPair
from ..experiments.rerun import Rerun
from ..launch.evidence import require_finite
from ..launch.used import require_seen
from ..picture import Picture
from ..trace.evidence import Evidence
from ..trace.files import family
from ..trace.rngs import ON_DEVICES
from ..verdict import Verdict
from ..wording import counted, times


@dataclass(frozen=True, kw_only=True)
class JudgeOptions:
    #: Accept what floating-point rounding explains.
    rounding: bool
    #: The ids of the causes to take out.
    allow: Sequence[str]
    #: The replays for diagnosis, which all experiments of a check share.
    budget: Budget


def judge(experiment: Experiment, options: JudgeOptions) -> Verdict:
    """Compare the two runs, and make further ones only while a difference is left.

    These take the allowed causes out, measure the noise floor, and look for the causes, in that
    order. Raises NoVerdict if the runs show neither agreement nor a fault.
    """
    allow = [id for id in options.allow if id != DRAW]
    if DRAW not in options.allow:
        return _judge(experiment, replace(options, allow=allow), may_go_on=False)
    # Which ids are mere draws depends on what the replays show. A search that ends in a pass is
    # not charged, or a check of several restarts would run out of replays.
    while True:
        attempt = replace(options, allow=allow, budget=copy.copy(options.budget))
        verdict = _judge(experiment, attempt, may_go_on=True)
        draws = [c.id for c in verdict.causes if c.harm == DRAW and c.confirmed]
        if not draws or set(draws) <= set(allow):
            return verdict
        allow = [*allow, *draws]


def _judge(experiment: Experiment, options: JudgeOptions, *, may_go_on: bool) -> Verdict:
    """`may_go_on` says that the runs' files may be needed again after a fail."""
    allow, diagnosis = options.allow, Diagnosis()
    compared = replace(
        experiment.options,
        deciding=experiment.options.deciding - excused_by(allow),
        same_length=experiment.options.same_length and "step-count" not in allow,
    )
    experiment = replace(experiment, options=compared)
    comparison = experiment.compare()
    if comparison.difference and (pins_for(allow) or parts_for(allow)):
        experiment, comparison = experiment.remove_causes(comparison, allow)
    if comparison.difference and options.rounding:
        experiment, comparison = experiment.accept_rounding(comparison)
        if not experiment.options.one_program:
            require_same_draws(experiment, comparison)
    experiment, comparison = _excuse_the_clock(experiment, comparison)
    if comparison.difference:
        if not may_go_on:
            experiment.release()
        # The replays compare the file that differs, if one does, and no other.
        files = experiment.files and replace(experiment.files, only=comparison.file)
        experiment = replace(experiment, files=files if comparison.file else None)
        runs = experiment.first, experiment.second
        require_seen(evidence_for(allow), *runs, to_tell="whether the allowed causes are gone")
        search = RerunSearch if isinstance(experiment, Rerun) else PairSearch
        diagnosis = search.diagnose(experiment, comparison, allow, options.budget)
    verdict = build_verdict(experiment, comparison, diagnosis)
    if allow:
        note = f"allowed, and taken out: {', '.join(allow)}"
        verdict = replace(verdict, notes=(*verdict.notes, note))
    return verdict


def _excuse_the_clock(
    experiment: Experiment, comparison: Comparison
) -> tuple[Experiment, Comparison]:
    """A file is no fault if the time decides when it is saved, or if it holds timings."""
    while (name := comparison.file) and (files := experiment.files) and comparison.difference:
        if comparison.difference.aspect != "choice":
            found = {(family(name), tensor) for tensor in find_timings(experiment, name)}
            excused = replace(files, timings=files.timings | found)
        elif experiment.options.one_program and saves_by_the_clock(experiment, name):
            excused = replace(files, by_clock=(*files.by_clock, name))
        else:
            break
        if excused == files:
            break
        experiment = replace(experiment, files=excused)
        comparison = experiment.compare()
    return experiment, comparison


def build_verdict(pair: RunPair, comparison: Comparison, diagnosis: Diagnosis) -> Verdict:
    """Put a finished comparison into a verdict. Raises NoVerdict if it covers no step."""
    if not comparison.steps:
        raise NoVerdict("the two runs have no step in common")
    if not comparison.difference:
        require_finite(pair.first, pair.second)
    difference, is_bitwise = comparison.difference, pair.options.noise_floors is None
    margin = None if is_bitwise or not math.isfinite(comparison.margin) else comparison.margin
    summary = _summarize(comparison, "exact" if is_bitwise else "within rounding", margin)
    caveats = () if difference else (*pair.caveats, *comparison.remarks, *_spoilt(comparison))
    picture = functools.partial(_draw, comparison, pair.crash_step) if comparison.sides else None
    return Verdict(
        check="",
        verdict="fail" if difference else "pass",
        summary=f"{summary} ({pair.context})" if pair.context else summary,
        first_step=comparison.first_step,
        steps_compared=comparison.steps,
        difference=difference,
        causes=tuple(diagnosis.causes),
        margin=margin,
        differing_metrics=_differing_metrics(pair) if is_bitwise and not difference else (),
        notes=(*diagnosis.notes, *caveats),
        details=diagnosis.details | ({"files": comparison.files} if comparison.files else {}),
        picture=picture,
        runs=(pair.first, pair.second),
    )


def require_same_draws(pair: RunPair, comparison: Comparison) -> None:
    """Raise NoVerdict if the runs diverge where the model draws other random numbers by design."""
    explanations = ("weights_in", "settings", "precision", "data")
    if not comparison.rows or any(map(comparison.clue, explanations)):
        return
    ours, theirs = comparison.rows
    a, b = ours[0], theirs[0]
    if not (a.draws or b.draws) or gradient_factor(a, b):
        return
    reasons = {
        "another number of ranks": len(ours) != len(theirs),
        "a compiler": bool(a.graphs) != bool(b.graphs),
        "another device": any((name in a.rng) != (name in b.rng) for name in ON_DEVICES),
        "other micro-batches": len(a.losses) != len(b.losses),
    }
    if reason := next((text for text, applies in reasons.items() if applies), None):
        raise NoVerdict(
            f"the model draws random numbers, as dropout does, and with {reason} it draws other "
            f"ones by design. The runs diverge at step {a.number}, and that tells nothing about "
            "the model. Set dropout to 0 for this check"
        )
    require_seen(
        [Evidence.COMPILATION, Evidence.BACKWARD],
        pair.first,
        pair.second,
        to_tell="whether the model draws other random numbers by design",
    )


def _summarize(comparison: Comparison, agreement: str, margin: float | None) -> str:
    if comparison.light:
        return comparison.light.summary(comparison.steps, comparison.difference, comparison.file)
    if not comparison.difference:
        summary = f"{agreement} over {counted(comparison.steps, 'step')}"
        return f"{summary}, with a margin of {times(margin)}" if margin else summary
    if comparison.file:
        return (
            f"{agreement} over {counted(comparison.steps, 'step')}, but {comparison.file} differs"
        )
    if (step := comparison.difference.step) > 1:
        return f"{agreement} up to step {step - 1}, differs from step {step}"
    return "differs from step 1"


def _differing_metrics(pair: RunPair) -> tuple[str, ...]:
    """Those that the runs reported, and then the further ones in their metrics files."""
    reported = differing_metrics(pair.groups(pair.first), pair.groups(pair.second))
    found = [f"{name} from step {step}" for name, step in sorted(reported.items())]
    ours, theirs = pair.first.filed_metrics, pair.second.filed_metrics
    if not (isinstance(ours, str) or isinstance(theirs, str)):
        found += [
            f"{name} in the metrics file"
            for name, value in ours.items()
            if name not in reported and repr(theirs.get(name, value)) != repr(value)
        ]
    return tuple(found)


def _spoilt(comparison: Comparison) -> list[str]:
    """A note on steps that agree only in being NaN. Raises NoVerdict if those are the most."""
    if not comparison.spoilt_steps:
        return []
    text = (
        f"the weights hold NaN or infinity from step {comparison.spoilt_from} on, so "
        f"{comparison.spoilt_steps:,} of the {comparison.steps:,} steps agree whatever they "
        "compute. Mend that first; `harness audit` says where it came in"
    )
    if 2 * comparison.spoilt_steps > comparison.steps:
        raise NoVerdict(text)
    return [text]


# This imports NumPy only if a page is wanted, and unlike a closure lets a verdict be pickled.
def _draw(comparison: Comparison, crash_step: int | None) -> Picture:
    from ..compare.picture import of_comparison

    return of_comparison(comparison, crash_step)
