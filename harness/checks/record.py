"""Records one run, to compare later or elsewhere."""

import os
import shutil
from pathlib import Path

from ..errors import UsageError
from ..training import Training
from ..verdict import Verdict
from ..wording import counted
from .common import check


@check("record")
def record(training: Training, folder: str | os.PathLike[str]) -> Verdict:
    """Put the trace and the output of one run into `folder`, which must be new or empty.

    They are kept even if the run fails. `{dir}` is the folder's `dir`.
    """
    target = Path(folder).resolve()
    try:
        target.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot record into {target}: {error.strerror}. Name a folder.") from None
    if any(target.iterdir()):
        raise UsageError(f"{target} is not empty. Name a new folder, so that nothing is lost.")
    run = training.launch("record", root=target)
    try:
        steps = training.verified(run, "the run").trace.last_step
    finally:
        for scratch in (run.folder.control, run.folder.state):
            shutil.rmtree(scratch)
    summary = f"recorded {counted(steps, 'step')} in {target}"
    return Verdict(check="", verdict="pass", summary=summary, steps_compared=steps, runs=(run,))
