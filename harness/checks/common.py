"""What all checks share: the guards on their arguments, and the last touches to a verdict."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ParamSpec

from ..arguments import require_whole
from ..causes import CAUSES, worst_first
from ..errors import NoVerdict, UsageError
from ..launch import forkserver
from ..launch.run import Run
from ..launch.used import collect_runs
from ..masking import masked_data
from ..picture import Picture
from ..trace.events import INTERRUPT
from ..trace.evidence import Unseen
from ..trace.reader import Trace
from ..training import Training
from ..verdict import Verdict, announce, muted
from .effects import add_effects
from .placeholders import with_mistyped
from .retries import of_two_tries

P = ParamSpec("P")

_COUNTS = {"max_runs": 0, "jobs": 1}


def check(
    name: str, *, trainings: bool = True
) -> Callable[[Callable[P, Verdict]], Callable[P, Verdict]]:
    """Name and announce the verdict, note what was not seen, and make NoVerdict `inconclusive`.

    `trainings` says that the check takes nothing but a Training first.
    """

    def decorate(function: Callable[P, Verdict]) -> Callable[P, Verdict]:
        @functools.wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> Verdict:
            if trainings and args:
                require_training(function.__name__, args[0])
            for option, lowest in _COUNTS.items():
                if option in kwargs:
                    require_whole(option, kwargs[option], lowest)
            attempt = functools.partial(function, *args, **kwargs)
            verdict, runs = _outcome(name, attempt)
            if _may_be_due_to_preloading(verdict, runs):
                with forkserver.only_torch():
                    second, runs = _outcome(name, attempt)
                verdict = of_two_tries(
                    verdict,
                    second,
                    disturbance="its libraries preloaded",
                    remedy="check it several times with --cold, and keep that if it always passes",
                )
            if verdict.parts:
                runs = []  # Each part has told of its own.
            verdict = replace(verdict, folders=_folders(runs) or verdict.folders)
            verdict = _add_unseen(verdict, sorted({u for run in runs for u in run.trace.unseen}))
            verdict = _add_fallbacks(verdict, runs)
            verdict = add_effects(replace(verdict, causes=worst_first(verdict.causes)), runs)
            declared = [each for each in (*args, *kwargs.values()) if isinstance(each, Training)]
            if any(training.deterministic for training in declared):
                note = "torch's deterministic algorithms were turned on for these runs"
                verdict = replace(verdict, notes=(*verdict.notes, note))
            if verdict.runs and not verdict.picture:
                traces = [run.trace for run in verdict.runs]
                verdict = replace(verdict, picture=curves_of(traces, verdict.first_step))
            verdict = masked_data(with_mistyped(verdict, declared))
            announce(verdict)
            return verdict

        return checked

    return decorate


def _outcome(name: str, attempt: Callable[[], Verdict]) -> tuple[Verdict, list[Run]]:
    with muted(), collect_runs() as runs:
        try:
            return replace(attempt(), check=name), runs
        except NoVerdict as reason:
            return Verdict(check=name, verdict="inconclusive", summary=str(reason)), runs


def _may_be_due_to_preloading(verdict: Verdict, runs: Sequence[Run]) -> bool:
    if verdict.passed or verdict.parts or not any(run.was_preloaded for run in runs):
        return False
    # No pin reaches what a library drew as it was loaded, and that varies as the hash seed does.
    if any(each.id in ("hash-order", "unknown") for each in verdict.causes):
        return True
    later = (run.trace for run in runs[1:] if run.trace.manifest.ending == "exited")
    return any(each.manifest.exit_status and not each.events(INTERRUPT) for each in later)


def _folders(runs: Sequence[Run]) -> tuple[str, ...]:
    """Their working folders, and those of the scripts that their commands name."""
    manifests = [run.trace.manifest for run in runs]
    scripts = (Path(m.cwd, word) for m in manifests for word in m.command if word.endswith(".py"))
    return tuple(dict.fromkeys([*(m.cwd for m in manifests), *(str(s.parent) for s in scripts)]))


def _add_unseen(verdict: Verdict, unseen: Sequence[Unseen]) -> Verdict:
    if not unseen:
        return verdict
    # A verdict that is built on another check's has some of them already.
    notes = [str(each) for each in unseen if str(each) not in verdict.notes]
    ids = sorted({each.evidence.value for each in unseen})
    return replace(
        verdict, notes=(*verdict.notes, *notes), details={**verdict.details, "unseen": ids}
    )


def _add_fallbacks(verdict: Verdict, runs: Sequence[Run]) -> Verdict:
    notes = [
        f"torch's slower operators took the fingerprints in place of the Triton kernel ({reason})"
        for reason in sorted({each for run in runs for each in run.trace.fallbacks})
    ]
    return replace(verdict, notes=(*verdict.notes, *(n for n in notes if n not in verdict.notes)))


def require_training(taker: str, given: object) -> None:
    if not isinstance(given, Training):
        raise UsageError(f"{taker} takes a harness.Training, not {given!r}.")


def curves_of(
    traces: Sequence[Trace], fault: int | None = None, metric: str = ""
) -> Callable[[], Picture]:
    """For a verdict that compares nothing. `fault` is a step to mark, and `metric` comes first."""
    return functools.partial(_curves, traces, fault, metric)


def parse_allow(allow: Collection[str] | str, possible: Collection[str]) -> list[str]:
    """List the ids in `allow`. Raises UsageError for one that is not `possible`."""
    ids = allow.split(",") if isinstance(allow, str) else list(allow)
    for id in ids:
        if id not in possible:
            why = "cannot be taken out of this check" if id in CAUSES else "is not a cause id"
            raise UsageError(f"{id!r} {why}. These can be allowed: {', '.join(possible)}.")
    return ids


# This imports NumPy only if a page is wanted, and unlike a closure lets a verdict be pickled.
def _curves(traces: Sequence[Trace], fault: int | None, metric: str) -> Picture:
    from ..compare.picture import of_traces

    return of_traces(traces, fault, metric)
