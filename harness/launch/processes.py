"""Finds and ends the processes of one run, and no others."""

import contextlib
import os
import time
from collections.abc import Iterable, Sequence

import psutil

from ..protocol.folder import VARIABLE


class ProcessTree:
    """Ray and torchrun put their children into new sessions, and orphans lose their parent.

    So a process belongs to the run if it descends from one that does, is in the session of the
    first, or carries the run's own folder in its environment.
    """

    def __init__(
        self,
        pid: int | None,
        marker: str | None,
        earlier: Iterable[int] = (),
        forks: Sequence[psutil.Process] = (),
    ) -> None:
        """Without a `marker` only descent counts, which stays safe after `pid` has ended.

        `earlier` are the ids of processes from before the run, which need no looking at. `forks`
        grows by those that a fork server makes in place of the run's own.
        """
        self._forks = forks
        self._earlier = set(earlier)
        self._session = pid
        self._marker = marker
        self._known: set[psutil.Process] = set()
        with contextlib.suppress(psutil.Error):
            self._known.update([psutil.Process(pid)] if pid else [])

    def look(self) -> None:
        """Remember the descendants, which may be orphans by the time they are to be ended."""
        self._known = {process for process in (*self._known, *self._forks) if is_alive(process)}
        pids = {process.pid for process in self._known}
        parents = self._candidates()
        while children := [p for p, ppid in parents.items() if ppid in pids and p.pid not in pids]:
            self._known.update(children)
            pids.update(child.pid for child in children)

    @property
    def known(self) -> set[psutil.Process]:
        """As of the last look."""
        return self._known

    def cpu_seconds(self) -> float:
        total = 0.0
        for process in self._known:
            with contextlib.suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
        return total

    def kill(self) -> None:
        """All are stopped first, so that none sees another die and reacts, as by saving."""
        while alive := self._members():
            for act in (psutil.Process.suspend, psutil.Process.kill):
                for process in alive:
                    with contextlib.suppress(psutil.Error):
                        act(process)
            if not self._await(alive):
                return

    def _members(self) -> list[psutil.Process]:
        if self._marker:
            self._known.update(filter(self._is_marked, self._candidates()))
        self.look()
        return list(self._known)

    def _candidates(self) -> dict[psutil.Process, int]:
        """Each with the id of its parent."""
        pids = set(psutil.pids())
        # The id of one that has ended may go to a process of the run.
        self._earlier &= pids
        parents = {}
        for pid in pids - self._earlier:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                parents[process] = process.ppid()
        return parents

    def _is_marked(self, process: psutil.Process) -> bool:
        try:
            if os.getsid(process.pid) in (self._session, *(each.pid for each in self._forks)):
                return True
            return process.environ().get(VARIABLE) == self._marker
        except (OSError, psutil.Error):
            return False

    @staticmethod
    def _await(processes: list[psutil.Process]) -> bool:
        """False if one cannot be ended, such as a process stuck in a driver."""
        # Not psutil.wait_procs, which would take the exit status from whoever started them.
        deadline = time.monotonic() + 30
        while any(map(is_alive, processes)):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True


def is_alive(process: psutil.Process) -> bool:
    try:
        # A process shows as a zombie once its first thread has ended. The others still hold its
        # files and ports.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False
