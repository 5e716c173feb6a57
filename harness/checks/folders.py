"""Do two runs' folders agree, in their logs and in the checkpoints that both have?"""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..checkpoints.runs import checkpoints_in, lone_checkpoints, name_in_run
from ..errors import HarnessError, NoSteps, NothingChosen, NoVerdict, UsageError
from ..tolerance import Tolerance
from ..verdict import SEVERITY, Verdict
from ..wording import first_of


class Comparer(NamedTuple):
    """Imports each kind's code only as it is needed, so that none waits for another's libraries."""

    tolerance: Tolerance
    only: Sequence[str]
    ignore: Sequence[str]
    pattern: str | None

    def logs(self, a: Path, b: Path | None) -> Verdict:
        from .logs import compare_logs

        return compare_logs(a, b, *self)

    def checkpoints(self, a: Path, b: Path, without: Container[Path] = ()) -> Verdict:
        from ..checkpoints.compare import compare
        from ..checkpoints.report import verdict_on

        found = compare(a, b, self.tolerance, self.only, self.ignore, without)
        return verdict_on(found, a, b, self.tolerance)


def compare_folders(a: Path, b: Path, compare: Comparer, *, is_checkpoint: bool) -> Verdict:
    """`is_checkpoint` says that they look like checkpoints first, whose details then lead."""
    from ..logs.folders import logs_in, paired_logs

    inner = [_only_run_in(each) for each in (a, b)]
    if inner[0] and inner[1] and name_in_run(inner[0]) != name_in_run(inner[1]):
        return compare_folders(inner[0], inner[1], compare, is_checkpoint=False)
    logs = paired_logs(a, b)
    lone = list(lone_checkpoints([a], [b], are_runs=not is_checkpoint))
    notes = [
        f"only {folder} has {first_of(names)}, which was not compared"
        for folder in (a, b)
        if (names := [str(p.relative_to(folder)) for p in lone if p.is_relative_to(folder)])
    ]
    parts: dict[str, Callable[[], Verdict]] = {
        name: partial(compare.logs, *pair) for name, pair in logs.items()
    }
    shared = [
        any(not any(map(path.is_relative_to, lone)) for path in checkpoints_in(each))
        for each in (a, b)
    ]
    if is_checkpoint and not all(shared):
        lone, notes = [], []  # Each is one checkpoint, under whatever names.
    if is_checkpoint or all(shared):
        read_as_logs = [path for pair in logs.values() for each in pair for path in logs_in(each)]
        own = {"checkpoints": partial(compare.checkpoints, a, b, [*lone, *read_as_logs])}
        parts = own | parts if is_checkpoint else parts | own
    if len(parts) <= 1:
        verdict = next(iter(parts.values()), partial(compare.logs, a, b))()
    else:
        verdict = _together(parts)
    return replace(verdict, notes=(*verdict.notes, *notes))


def _only_run_in(folder: Path) -> Path | None:
    """Many trainers put a run in a subfolder that is named for its time."""
    from ..logs.folders import has_log

    inside = list(folder.glob("[!.]*"))
    is_run = len(inside) == 1 and inside[0].is_dir() and has_log(inside[0])
    return inside[0] if is_run else None


def _together(parts: dict[str, Callable[[], Verdict]]) -> Verdict:
    verdicts, errors, notes = {}, [], []
    for name, part in parts.items():
        try:
            verdicts[name] = part()
        except HarnessError as error:
            errors.append(error)
            # --only chooses among them, and a text file may be a vocabulary or a marker.
            if isinstance(error, NothingChosen) or (
                isinstance(error, NoSteps) and name.endswith(".txt")
            ):
                notes.append(f"not compared: {name}")
            else:
                verdicts[name] = Verdict(check="", verdict="inconclusive", summary=str(error))
    if len(errors) == len(parts):
        raise errors[0] if isinstance(errors[0], UsageError) else NoVerdict(str(errors[0]))
    lead, *rest = verdicts
    worst = min(verdicts, key=lambda name: SEVERITY.index(verdicts[name].verdict))
    ordered = [worst, *(name for name in verdicts if name != worst)]
    lines = [
        f"{name}: {verdicts[name].summary}" if rest else verdicts[name].summary for name in ordered
    ]
    others = {name: verdicts[name].to_json() for name in rest}
    return replace(
        verdicts[worst],
        summary="\n".join(lines),
        steps_compared=max(each.steps_compared for each in verdicts.values()),
        notes=(*(note for name in ordered for note in verdicts[name].notes), *notes),
        details={**verdicts[lead].details, **({"also": others} if others else {})},
    )
