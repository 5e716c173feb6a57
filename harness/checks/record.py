"""Records one run, to compare later or elsewhere."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from ..errors import UsageError
from ..launch.evidence import missing_rank
from ..protocol.plan import Plan
from ..trace.reader import Trace
from ..training import Training, command_of, new_run, require_evidence
from ..verdict import Verdict
from ..wording import counted
from .common import check


@check("record")
def record(training: Training, folder: str | os.PathLike[str], *, light: bool = False) -> Verdict:
    """Record one run, to compare or audit later or elsewhere.

    Args:
        training: What to run. Where some ranks are on other nodes, this records one part.
        folder: A new or empty folder for the trace and the output, which stay even if the run
            fails. `{dir}` is its subfolder `dir`.
        light: Keep a little of each step, and the whole state only now and then and at each save.

    Returns:
        A pass with the number of steps, or an inconclusive verdict if the run is no evidence.

    Raises:
        UsageError: The folder is not empty or cannot be made, or the command cannot be started.
    """
    target = Path(folder).resolve()
    try:
        target.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot record into {target}: {error.strerror}. Name a folder.") from None
    if any(target.iterdir()):
        raise UsageError(f"{target} is not empty. Name a new folder, so that nothing is lost.")
    # Forks share a hash seed, so two recordings of a script that depends on it would agree.
    variables = {**os.environ, **command_of(training).variables}
    if variables.get("PYTHONHASHSEED", "random") in ("", "random"):
        training = replace(training, cold=True)
    run = new_run(training, "record", Plan(light=bool(light)), root=target, is_recording=True)
    try:
        steps = require_evidence(training, run, "the run").trace.last_step
    finally:
        for scratch in (run.folder.control, run.folder.state):
            shutil.rmtree(scratch)
    share, notes = "", _part_note(run.trace)
    if run.trace.is_light:
        share = f", {run.trace.last_attempts[0].full_steps:,} of them in full,"
    elif light and run.trace.trainings[0].is_inferred:
        notes += ("every step was recorded in full, since no torch optimizer makes the updates",)
    summary = f"recorded {counted(steps, 'step')}{share} in {target}"
    return Verdict(
        check="",
        verdict="pass",
        summary=summary,
        steps_compared=steps,
        notes=notes,
        runs=(run,),
    )


def _part_note(trace: Trace) -> tuple[str, ...]:
    if not missing_rank(trace):
        return ()
    ranks = sorted({each.identity.rank for each in trace.trainings})
    own = f"{'ranks' if len(ranks) > 1 else 'rank'} {', '.join(map(str, ranks))}"
    return (
        f"this part has {own} of {trace.trainings[-1].ranks}; put all nodes' parts into one folder "
        "for compare and audit",
    )
