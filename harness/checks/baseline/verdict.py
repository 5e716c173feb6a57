"""Tells which of four things a night showed: no change, other bits, less quality, or more cost."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from ...baselines.cost import BIGGER, SLOWER, Cost
from ...baselines.environment import HARDWARE
from ...baselines.steps import Digests, Line
from ...baselines.store import Baseline
from ...errors import NoVerdict
from ...launch.run import Run
from ...picture import Curve, Picture
from ...verdict import Verdict
from ...wording import counted
from .bits import Bits, compare_bits
from .night import Night
from .quality import Quality, judged_quality, stored_quality

Status = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class Expense:
    slowdown: float | None = None
    growth: float | None = None
    #: What is beyond its limit, and whether that limit was asked for.
    excesses: dict[str, bool] = field(default_factory=dict)
    #: Why a limit that was asked for cannot be judged.
    lack: str = ""


def compared(night: Night) -> Verdict:
    baseline = _baseline(night)
    bits = compare_bits(night, baseline)
    is_unchanged = bits.same and not bits.moved and night.better.keys() <= baseline.metrics.keys()
    quality = stored_quality(night) if is_unchanged else judged_quality(night)
    expense = expense_of(night, baseline)
    outcome, status, summary = _outcome(bits, quality, expense)
    notes = [*bits.notes, *(bits.moved if bits.same or quality.lack else []), *quality.notes()]
    notes += (
        [f"quality was not judged: {quality.lack}"] if quality.lack and not is_unchanged else []
    )
    notes += [excess for excess in expense.excesses if excess not in summary]
    if bits.changes and (outcome != "unchanged" or not bits.exact):
        notes.append("\n".join(["since the baseline:", *(f"  {each}" for each in bits.changes)]))
    if status == "fail":
        notes.append("if that is meant, store it with --update, or --harness-update in pytest")
    details: dict[str, Any] = night.details() | {
        "outcome": outcome,
        "baseline": str(night.store.path(baseline.environment)),
        "exact": bits.exact,
        "changes": bits.changes,
        "metrics": quality.details(night),
    }
    details["cost"] |= {"slowdown": expense.slowdown, "growth": expense.growth}
    return Verdict(
        check="",
        verdict=status,
        summary=summary,
        first_step=bits.first_step,
        steps_compared=bits.steps,
        difference=bits.difference,
        margin=bits.margin,
        notes=tuple(notes),
        details=details,
        picture=partial(_picture, baseline, night.run, bits),
    )


def expense_of(night: Night, baseline: Baseline) -> Expense:
    options, cost = night.options, night.cost
    if any(baseline.environment.get(key) != night.environment.get(key) for key in HARDWARE):
        is_asked = options.max_slowdown or options.max_growth
        return Expense(lack="the baseline is of other hardware" if is_asked else "")
    slowdown, growth = cost.slowdown(baseline.cost), cost.growth(baseline.cost)
    if options.max_slowdown and slowdown and slowdown > options.max_slowdown:
        # A neighbour's burst of work is unlikely to hit a second run as well.
        again = Cost.of(night.again("timing"), cold=cost.cold).slowdown(baseline.cost)
        slowdown = min(slowdown, again or slowdown)
    excesses, lack = {}, ""
    if slowdown and slowdown > (options.max_slowdown or SLOWER):
        text = f"it got slower: a step takes {slowdown:.2g} times as long"
        excesses[text] = bool(options.max_slowdown)
    if growth and growth > (options.max_growth or BIGGER):
        text = f"it got bigger: its peak memory is {growth:.3g} times as large"
        excesses[text] = bool(options.max_growth)
    if options.max_slowdown and not slowdown:
        lack = "a run needs more than 20 steps to be timed"
    if options.max_growth and not growth:
        lack = "the baseline's memory was measured after another kind of start"
    return Expense(slowdown, growth, excesses, lack)


def _baseline(night: Night) -> Baseline:
    store = night.store
    if not store.baselines:
        raise NoVerdict(
            f"there is no baseline in {store.folder}. Store one with --update, or "
            "--harness-update in pytest, and commit it"
        )
    baseline = store.nearest(night.environment)
    if baseline.limit != night.training.steps:
        was = f"stopped at step {baseline.limit}" if baseline.limit else "had no limit on its steps"
        raise NoVerdict(
            f"the baseline's run {was}. Give this run the same limit, or its baseline another name"
        )
    return baseline


def _outcome(bits: Bits, quality: Quality, expense: Expense) -> tuple[str | None, Status, str]:
    """The gravest finding is the headline."""
    if quality.fallen:
        return "worse", "fail", f"quality fell: {quality.describe(quality.fallen[0])}"
    held = "and quality was not judged" if quality.lack else "but quality did not fall"
    held += " beyond its bounds" if quality.was_close and not quality.lack else ""
    if bits.difference:
        how = "the bits changed" if bits.exact else "the training changed beyond rounding"
        return "changed", "fail", f"{how} from step {bits.difference.step}, {held}"
    if bits.exact and bits.moved:
        return "changed", "fail", f"the same weights gave other metrics, {held}"
    excess = "; ".join(expense.excesses)
    if any(expense.excesses.values()):
        return "costlier", "fail", excess
    is_unchanged = bits.same and not bits.moved
    if quality.lack and not is_unchanged:
        return None, "inconclusive", "the bits need not be the same, and quality was not judged"
    if expense.lack:
        return None, "inconclusive", f"time and memory cannot be held to a limit: {expense.lack}"
    if excess:
        return "costlier", "pass", excess
    if is_unchanged:
        return "unchanged", "pass", f"nothing changed in {counted(bits.steps, 'step')}"
    return "changed", "pass", f"the bits changed, as they may here, {held}"


def _picture(baseline: Baseline, run: Run, bits: Bits) -> Picture:
    def curve(lines: list[Line]) -> Curve:
        return Curve([line.last for line in lines], [float(line.loss) for line in lines])

    marks = {"first difference": [bits.difference.step]} if bits.difference else {}
    picture = Picture(labels=("baseline", "this run"), marks=marks)
    if not baseline.digests:
        return picture
    old, new = baseline.digests.trainings, Digests.of(run.trace, like=baseline.digests).trainings
    name = (bits.difference and bits.difference.training) or next(iter(old))
    sides = [curve(side.get(name, [])) for side in (old, new)]
    return replace(picture, curves={"loss" if name == "main" else f"loss of {name}": sides})
