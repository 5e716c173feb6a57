"""Explains a divergence from two traces alone, where no replay can be made."""

from collections.abc import Callable
from dataclasses import replace

from ..audit.driver import find_fault
from ..audit.model import RankDrift
from ..causes import cause
from ..compare.aspects import table_distance
from ..compare.environments import environment_differences
from ..trace.precision import step_epsilon
from ..trace.rngs import TORCH, Rng
from ..verdict import Cause
from .blame import blame
from .divergence import Divergence
from .light import cause_between_full_steps, on_another_rank
from .residue import residue
from .rngs import RngAnalysis

_ROUNDING = "use `harness match --rounding`"
_SAME_MACHINE = "record both with the same libraries on the same kind of machine"
#: Causes behind which a source of nondeterminism may hide that only a replay finds.
_OPEN = ("weights", "data", "computation", "unknown")


def explain_recorded(divergence: Divergence) -> tuple[list[Cause], list[str]]:
    """Give the causes, none of them confirmed, and notes on what is left open."""
    notes = ["recordings allow no replay, so no cause is confirmed"]
    light = divergence.comparison.light
    if light and light.is_between_full_steps:
        return divergence.advise([cause_between_full_steps(divergence)]), notes
    if not divergence.comparison.rows:
        return [_residue(divergence)], notes
    analysis = RngAnalysis(divergence)
    causes = divergence.causes(blame(analysis), set())
    for rule in RULES:
        causes = rule(analysis, causes) or causes
    if not causes and light and light.lacks_ranks:
        return [on_another_rank(divergence)], notes
    causes = divergence.advise(causes or [_residue(divergence)])
    if all(each.id in _OPEN for each in causes) and (sources := _differing_sources(analysis)):
        notes.append(f"`harness rerun` tells whether these matter, which differ too: {sources}")
    return causes, notes


def last_bits_of_another_machine(analysis: RngAnalysis, causes: list[Cause]) -> list[Cause] | None:
    """One seed gave first weights that differ in their last bits, on machines that differ.

    Another instruction set or version draws so, and data that was prepared there differs alike.
    """
    divergence = analysis.divergence
    if divergence.checkpoint or not any(each.id == "weights" for each in causes):
        return None
    if analysis.has_other_model or TORCH in analysis.differing or not _machines_differ(divergence):
        return None
    if not table_distance("weights_in", *analysis.steps) < 4 * step_epsilon(analysis.steps[0]):
        return None
    detail = "the first weights differ by no more than rounding, as on another kind of machine"
    others = (each for each in causes if each.id not in ("weights", "data"))
    return [cause("kernel", detail, fix=_SAME_MACHINE), *others]


def precision_before_weights(analysis: RngAnalysis, causes: list[Cause]) -> list[Cause] | None:
    """Two programs use other precisions. Their weights then differ too, which is no cause."""
    divergence = analysis.divergence
    if divergence.checkpoint or not divergence.comparison.clue("precision"):
        return None
    return [_residue(divergence), *(each for each in causes if each.id != "weights")]


def drift_in_one_run(analysis: RngAnalysis, causes: list[Cause]) -> list[Cause] | None:
    """Nothing else differs, and the ranks of one run drift apart at the very step that does.

    Ranks that do not share their gradients have other ones than ranks that do.
    """
    if causes:
        return None
    divergence = analysis.divergence
    comparison = divergence.comparison
    assert comparison.sides
    found = [
        replace(finding.cause, detail=f"in the {side} run, {finding.cause.detail}")
        for side, group, run in zip(
            ("first", "second"),
            comparison.sides,
            (divergence.reference, divergence.other),
            strict=True,
        )
        if (finding := find_fault(RankDrift, group, run.trace))
        and finding.step == comparison.first_step
    ]
    return found if len(found) == 1 else None


def rounding_in_one_program(analysis: RngAnalysis, causes: list[Cause]) -> list[Cause] | None:
    """Nothing differs but the rounding of the gradients, and both runs are of one command.

    Then the formula is the same, and the kernels that compute it are not.
    """
    divergence = analysis.divergence
    if causes or ("command" in _environments(divergence) and not divergence.checkpoint):
        return None
    found = _residue(divergence)
    if found.id != "computation" or _ROUNDING not in found.fix:
        return None
    detail = "the same state and data give gradients that differ by no more than rounding"
    fix = f"{_SAME_MACHINE}, or {_ROUNDING}" if _machines_differ(divergence) else None
    return [_for_recordings(cause("kernel", detail, fix=fix))]


#: All are asked in turn, and one that fires replaces the causes so far.
RULES: tuple[Callable[[RngAnalysis, list[Cause]], list[Cause] | None], ...] = (
    last_bits_of_another_machine,
    precision_before_weights,
    drift_in_one_run,
    rounding_in_one_program,
)


def _differing_sources(analysis: RngAnalysis) -> str:
    titles = [Rng.named(name).title for name in analysis.differing]
    if len({each.environment.get("hash") for each in analysis.trainings}) > 1:
        titles.append("the hashes of strings")
    return ", ".join(titles)


def _environments(divergence: Divergence) -> dict[str, tuple[str, str]]:
    return environment_differences(divergence.reference.trace, divergence.other.trace)


def _machines_differ(divergence: Divergence) -> bool:
    return bool(_environments(divergence).keys() - {"command", "ranks"})


def _residue(divergence: Divergence) -> Cause:
    threads_differ = "threads" in _environments(divergence)
    found = residue(divergence.comparison, divergence.checkpoint, threads_differ=threads_differ)
    return _for_recordings(found)


def _for_recordings(found: Cause) -> Cause:
    """`harness compare` has no --rounding."""
    return replace(found, fix=found.fix.replace("allow --rounding", _ROUNDING))
