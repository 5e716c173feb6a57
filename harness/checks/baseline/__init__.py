"""Does a training still do what it did when its baseline was stored?"""

import os
from collections.abc import Collection
from dataclasses import replace

from ...baselines import options as settings
from ...errors import NoVerdict, UsageError
from ...training import Training
from ...verdict import Verdict
from ..common import check

Folder = str | os.PathLike[str]


@check("baseline")
def check_baseline(
    training: Training,
    name: str,
    *,
    folder: Folder | None = None,
    higher: Collection[str] = (),
    lower: Collection[str] = (),
    update: bool | None = None,
    calibrate: int | None = None,
    false_alarm_rate: float | None = None,
    max_slowdown: float | None = None,
    max_growth: float | None = None,
    history: Folder | None = None,
    jobs: int = 1,
) -> Verdict:
    """Hold the shared run against the baselines in `folder`/`name`, or store it there.

    `higher` and `lower` name the metrics that tell quality, by the way that is better. What is
    None comes from pytest's options, or is the default. See docs/nightly.md.
    """
    # Here, because they load NumPy and SciPy, and pytest imports this file as it collects.
    from ...baselines.store import Store
    from .night import Night, seeds_of
    from .update import updated
    from .verdict import compared

    options = settings.current().overridden(
        folder=folder,
        update=update,
        calibrate=calibrate,
        false_alarm_rate=false_alarm_rate,
        max_slowdown=max_slowdown,
        max_growth=max_growth,
        history=history,
    )
    higher, lower = ([names] if isinstance(names, str) else [*names] for names in (higher, lower))
    if both := set(higher) & set(lower):
        raise UsageError(f"{min(both)!r} cannot be better both higher and lower. Name it once.")
    if options.calibrate:
        seeds_of(training, 2)
    try:
        night = Night(training, Store(options.store, name), options, higher, lower, jobs)
        verdict = updated(night) if options.update or options.calibrate else compared(night)
    except NoVerdict as reason:
        verdict = Verdict(check="", verdict="inconclusive", summary=str(reason))
    details = {"name": name, "outcome": None, **verdict.details}
    verdict = _logged(replace(verdict, check="baseline", details=details), training, options)
    options.listener(verdict)
    return verdict


def _logged(verdict: Verdict, training: Training, options: settings.Options) -> Verdict:
    from ...baselines import history
    from ...baselines.environment import origin_of

    origin, fields = origin_of(training), verdict.to_json()
    entry = {"name": verdict.details["name"], "time": origin["time"], "commit": origin["commit"]}
    entry |= {key: fields[key] for key in ("verdict", "summary", "difference", "details")}
    try:
        history.append(options.log, entry)
    except OSError as error:
        note = f"the history {options.log} cannot be written: {error.strerror or error}"
        return replace(verdict, notes=(*verdict.notes, note))
    return verdict
