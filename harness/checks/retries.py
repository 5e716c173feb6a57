"""The verdict of a check that was made twice, because the harness may have disturbed the first."""

from dataclasses import replace

from ..verdict import Verdict


def of_two_tries(first: Verdict, second: Verdict, *, disturbance: str, remedy: str) -> Verdict:
    """A fault that comes and goes must not pass by getting a second try.

    `disturbance` is what only the first had, as in "its libraries preloaded".
    """
    if second.verdict == first.verdict:
        return second
    seen = first.summary.partition("\n")[0]
    if not (second.passed and first.verdict == "fail"):
        note = f"the check was made twice. At first, with {disturbance}: {seen}"
        return replace(second, notes=(*second.notes, note))
    summary = (
        f"it failed with {disturbance}, and passed without\nat first: {seen}\n"
        f"Either that changes this program, or a fault comes and goes. To tell, {remedy}"
    )
    return replace(second, verdict="inconclusive", summary=summary)
