"""Does this training give the same bits twice?"""

import contextlib
from collections.abc import Collection
from dataclasses import replace

from ..compare.group import Comparison
from ..compare.traces import Rules, compare, differing_metrics
from ..diagnose import chance
from ..diagnose.budget import HORIZON, Budget, NoReplay
from ..diagnose.causes import cause
from ..diagnose.pair import Diagnosis
from ..errors import NoVerdict
from ..launch.launcher import side_by_side
from ..launch.run import Run
from ..trace.plan import REVERSED, Plan
from ..training import Training
from ..verdict import Verdict
from .common import MAX_RUNS, allowed, check, judged
from .rounding import compare_within_rounding


@check("rerun")
def check_rerun(
    training: Training,
    *,
    vary: bool = False,
    rounding: bool = False,
    same_length: bool = True,
    allow: Collection[str] = (),
    max_runs: int = MAX_RUNS,
    jobs: int = 1,
) -> Verdict:
    """Run `training` twice and compare every step.

    `vary` also changes what differs between machines: the order of directories and the number of
    threads. Without `same_length` only the steps that both runs made count, as suits trials that
    a scheduler stops in their order of arrival.
    """
    allow = allowed(allow, (*chance.SOURCES, "threads", "kernel"))
    plan = Plan(pins=dict.fromkeys(allow, 0))
    varied = (
        replace(plan, pins={"file-order": REVERSED, "threads": 1} | plan.pins) if vary else plan
    )

    def first_run() -> Run:
        return (
            training.verified(training.launch("run", plan), "the run") if allow else training.run()
        )

    first, second = side_by_side(
        [first_run, lambda: training.launch("rerun", varied, slot=training.other_slot)], jobs
    )
    require_fresh_start(first, second)
    training.verified(second, "the second run")
    ours, theirs, rules = first.trace.groups, second.trace.groups, Rules(same_length=same_length)
    if first.trace.manifest.ending == "stopped" and max(len(ours), len(theirs)) > 1:
        # The first training to reach the last step ended the others, wherever they were.
        rules = Rules(same_length=False, same_trainings=False)
    comparison = compare(ours, theirs, rules)
    if comparison.difference and rounding and not comparison.clue("weights_in"):
        # Without an envelope more than rounding differs, and that is this check's very answer.
        with contextlib.suppress(NoVerdict):
            comparison, rules = compare_within_rounding(
                ours, theirs, lambda size: _disturbed(training, plan, size).trace.groups, rules
            )
    found = Diagnosis()
    if comparison.difference:
        suspects = [id for id in (*chance.SOURCES, *["threads"] * vary) if id not in allow]
        found = _explain(training, plan, comparison, rules, suspects, Budget(max_runs))
    return judged(
        comparison,
        (first, second),
        rounding=rules.envelopes is not None,
        causes=found.causes,
        notes=found.notes,
        metrics=differing_metrics(ours, theirs),
        allow=allow,
    )


def require_fresh_start(first: Run, second: Run) -> None:
    saved = {e.details["content"] for e in first.trace.events("save") if e.step}
    started = min((training.started for training in second.trace.trainings), default=float("inf"))
    for event in second.trace.events("load"):
        if event.details["content"] in saved and event.time < started:
            raise NoVerdict(
                f"the second run loaded {event.details['path'] or 'a checkpoint'}, which the first "
                "one wrote. Point the script's output at {dir}, a new folder for each run, or "
                "start it there with --cwd {dir}"
            )


def _disturbed(training: Training, plan: Plan, size: float) -> Run:
    run = training.launch("disturbed", replace(plan, disturbance=size))
    return training.verified(run, "the run that measures rounding")


def _explain(
    training: Training,
    plan: Plan,
    comparison: Comparison,
    rules: Rules,
    suspects: list[str],
    budget: Budget,
) -> Diagnosis:
    assert comparison.difference
    # With several trainings in a run, the first to reach a step would end the others.
    is_single = not comparison.difference.training.startswith(("trial", "attempt"))
    end = comparison.difference.step + HORIZON if is_single else None

    def replay(pins: chance.Pins) -> Run:
        pinned = replace(plan, pins=plan.pins | pins, stop_at=end)
        return budget.spend(lambda: training.launch("replay", pinned))

    def agree(a: Run, b: Run) -> bool:
        return compare(a.trace.groups, b.trace.groups, rules).difference is None

    found = Diagnosis()
    for pins in chance.PIN_SETS:
        try:
            found = Diagnosis()
            search = chance.ChanceSearch(replay, agree, suspects, pins)
            found.causes.extend(search.causes(expected=True))
            break
        except NoReplay as reason:
            found.notes.append(str(reason))
            if found.causes or budget.is_spent:
                break
    if found.notes and not found.causes:
        found.causes = chance.suspected(comparison)
    if not found.causes and comparison.difference.aspect == "length":
        found.causes = [cause("step-count", comparison.difference.detail)]
    found.causes = found.causes or [cause("unknown", "no replay explains the difference")]
    return found
