"""Watches a run until it ends, or has to be ended."""

import contextlib
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from ..errors import TraceError
from ..protocol.folder import RunFolder
from ..trace.evidence import Evidence, read_unseen
from ..trace.manifest import Ending
from .deaths import note_silent_ends
from .job import Job, OnWait
from .processes import ProcessTree
from .progress import Progress
from .run import Run
from .unprobed import Unprobed
from .warm.servers import Fork

# Seconds by which one rank may reach a step later than another.
_RANK_PATIENCE = 120
# Seconds that a part waits at its last step, for ranks on other nodes to finish theirs.
_PART_PATIENCE = 3
# Seconds without a sign of life after which a run that has no timeout is taken to hang.
_PATIENCE = 900
# An idle Ray uses a few hundredths of a core.
_BUSY = 0.1

#: Ctrl-C reaches the main thread only, and this passes it on.
_abort = threading.Event()


def supervise(
    job: Job,
    process: "subprocess.Popen[bytes] | Fork",
    tree: ProcessTree,
    folder: RunFolder,
    on_wait: OnWait,
) -> Ending:
    """Also notes in the trace what only shows from outside, while the processes are there."""
    unprobed = Unprobed()
    ending = _watch(job, process, tree, folder, on_wait, unprobed)
    unprobed.write(folder.trace)
    note_silent_ends(folder.trace, has_exited=ending == "exited")
    return ending


def _watch(
    job: Job,
    process: "subprocess.Popen[bytes] | Fork",
    tree: ProcessTree,
    folder: RunFolder,
    on_wait: OnWait,
    unprobed: Unprobed,
) -> Ending:
    started = looked = time.monotonic()
    progress, pulse = Progress(job.label, folder), _Pulse(folder, tree)
    while process.poll() is None:
        for point in folder.waiting_points():
            if point.kind in ("stop", "refusal"):
                return "stopped"
            if not on_wait(point, folder):
                return "crashed"
            folder.release(point)
        raise_if_interrupted()
        now = time.monotonic()
        if job.timeout is not None and now - started > job.timeout:
            return "timed out"
        if now - looked > 0.5:
            looked = now
            tree.look()
            unprobed.look(tree.known)
            # Without the probe, nothing would ever stop a run that is meant to be cut short.
            is_bounded = job.plan.stop_at or job.plan.stop_after_save or job.plan.seconds
            if is_bounded and _is_blind(folder):
                return "stopped"
            if job.is_recording and folder.longest_wait() > _PART_PATIENCE:
                return "stopped"
            if folder.longest_wait() > _RANK_PATIENCE:
                return "stalled"
            if job.timeout is None and not job.is_recording and pulse.has_stopped(now):
                return "hung"
            progress.update(now - started)
        unprobed.look(unprobed.suspects)
        # A whole recording is the user's real training, and is worth more than its trace.
        if unprobed.trains and (job.plan.stop_at or not job.is_recording):
            return "stopped"
        time.sleep(0.05 if unprobed.suspects else 0.01)
    # The first node to be stopped may take the others with it.
    return "stopped" if job.is_recording and folder.longest_wait() else "exited"


def side_by_side(tasks: Sequence[Callable[[], Run]], jobs: int) -> list[Run]:
    if jobs == 1:
        return [task() for task in tasks]
    try:
        with ThreadPoolExecutor(jobs) as pool:
            try:
                futures = [pool.submit(copy_context().run, task) for task in tasks]
                return [future.result() for future in futures]
            except BaseException:
                _abort.set()
                raise
    finally:
        _abort.clear()


def raise_if_interrupted() -> None:
    if _abort.is_set():
        raise KeyboardInterrupt


def _is_blind(folder: RunFolder) -> bool:
    """Whether the probe has given up counting steps."""
    if any(folder.trace.glob("*.fault")):
        return True
    with contextlib.suppress(TraceError):  # A note may be half written.
        return any(each.evidence is Evidence.STEPS for each in read_unseen(folder.trace))
    return False


class _Pulse:
    """A run is alive if it records, prints or computes."""

    def __init__(self, folder: RunFolder, tree: ProcessTree) -> None:
        self._folder, self._tree = folder, tree
        self._since, self._written, self._computed = time.monotonic(), 0, 0.0

    def has_stopped(self, now: float) -> bool:
        if now - self._since < _PATIENCE:
            return False
        files = [self._folder.output, *self._folder.trace.iterdir()]
        written, computed = sum(path.stat().st_size for path in files), self._tree.cpu_seconds()
        is_idle = abs(computed - self._computed) < _BUSY * (now - self._since)
        if is_idle and written == self._written:
            return True
        self._since, self._written, self._computed = now, written, computed
        return False
