"""Bounds the replays of one check."""

from collections.abc import Callable

from ..launch.run import Run

#: Replays go on for this many steps after the first difference, to find causes that come later.
HORIZON = 500


class NoReplay(Exception):
    """A replay was not allowed, or gave no evidence. What is known so far stays unconfirmed."""


class Budget:
    def __init__(self, runs: int) -> None:
        self._left = runs

    def spend(self, launch: Callable[[], Run]) -> Run:
        if self._left <= 0:
            raise NoReplay("no more replays were allowed; raise --max-runs to confirm every cause")
        self._left -= 1
        run = launch()
        if problem := run.problem(complete=not run.trace.events("interrupt")):
            raise NoReplay(f"a replay {problem}")
        return run
