"""Does a training still do what it did when its baseline was stored?"""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ...baselines import options as settings
from ...destinations import HISTORY_LINES, require_writable
from ...errors import NoVerdict, UsageError
from ...launch.evidence import require_finite
from ...training import Training
from ...verdict import Verdict
from ..common import check

PathLike = str | os.PathLike[str]


@check("baseline")
def check_baseline(
    training: Training,
    name: str,
    *,
    folder: PathLike | None = None,
    higher: Collection[str] = (),
    lower: Collection[str] = (),
    update: bool | None = None,
    calibrate: int | None = None,
    false_alarm_rate: float | None = None,
    max_slowdown: float | None = None,
    max_memory_growth: float | None = None,
    history: PathLike | None = None,
    jobs: int = 1,
) -> Verdict:
    """Hold the shared run against the baselines in `folder`/`name`, or store it there.

    `higher` and `lower` name the metrics that tell quality, by the way that is better. What is
    None comes from pytest's options, or is the default. See docs/nightly.md.
    """
    # Here, because they load NumPy and SciPy, and pytest imports this file as it collects.
    from ...baselines.environment import origin_of
    from ...baselines.store import Store
    from ...launch import forkserver
    from .current import CurrentRun, seeds_of
    from .update import updated
    from .verdict import compared

    options = settings.current().overridden(
        folder=folder,
        update=update,
        calibrate=calibrate,
        false_alarm_rate=false_alarm_rate,
        max_slowdown=max_slowdown,
        max_memory_growth=max_memory_growth,
        history=history,
    )
    require_writable(options.history, HISTORY_LINES, "--history")
    higher, lower = _names("higher", higher), _names("lower", lower)
    if both := set(higher) & set(lower):
        raise UsageError(f"{min(both)!r} cannot be better both higher and lower. Name it once.")
    if options.calibrate:
        seeds_of(training, 2)
    # Now, since a run takes long and an update changes the working tree.
    origin = origin_of(training)
    try:
        current = CurrentRun(
            training, origin, Store(options.folder, name), options, higher, lower, jobs
        )
        # A fork is not charged for libraries that it never touches, so all must start alike.
        with forkserver.only_torch():
            verdict = updated(current) if options.stores else compared(current)
        if verdict.passed:
            require_finite(current.run)
    except NoVerdict as reason:
        verdict = Verdict(check="", verdict="inconclusive", summary=str(reason))
    details = {"name": name, "outcome": None, **verdict.details}
    verdict = _logged(replace(verdict, details=details), origin, options.history)
    options.listener(verdict)
    return verdict


def _names(argument: str, given: Collection[str]) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise UsageError(f'{argument} takes names of metrics, as in ["accuracy"], not {given!r}.')
    return list(names)


def _logged(verdict: Verdict, origin: dict[str, str], path: Path) -> Verdict:
    from ...baselines import history

    fields = verdict.to_json()
    entry = {key: origin[key] for key in ("time", "commit")}
    entry |= {key: fields[key] for key in ("verdict", "summary", "difference", "details")}
    try:
        history.append(path, entry)
    except OSError as error:
        note = f"the history {path} cannot be written: {error.strerror or error}"
        return replace(verdict, notes=(*verdict.notes, note))
    return verdict
