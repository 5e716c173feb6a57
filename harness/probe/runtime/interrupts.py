"""Crashes, preempts or pauses the training where the plan says so."""

import os
import signal
import time
from collections.abc import Callable

from ...protocol.messages import Point
from . import current

#: Each returns when its framework has taken note of the checkpoints that were handed to it.
_waits: set[Callable[[], None]] = set()


class InjectedCrash(RuntimeError):
    """What `optimizer.step()` raises when the harness was asked for a crash by exception."""


def is_due(step: int, rank: int, ranks: int) -> bool:
    plan = current.plan
    if step != plan.interrupt_at or (plan.interrupt == "kill-worker" and rank != ranks - 1):
        return False
    # Once only: a framework's own restart passes the same step again.
    return current.folder.claim(f"interrupt {rank}")


def before_interrupt(wait: Callable[[], None]) -> None:
    _waits.add(wait)


def await_frameworks() -> None:
    """Small steps outrun a framework's bookkeeping, and no script could mend that."""
    for wait in _waits:
        wait()


def interrupt(step: int, ranks: int) -> None:
    how = current.plan.interrupt
    if how == "wait":
        wait_for_launcher(Point("crash"), ranks)
    elif how == "exception":
        raise InjectedCrash(f"training-harness crashed the training after step {step}")
    else:
        os.kill(os.getpid(), signal.SIGKILL if how == "kill-worker" else signal.Signals[how])


def wait_for_launcher(point: Point, ranks: int = 1) -> None:
    current.folder.arrive(point, ranks)
    while not current.folder.is_released(point):
        if not current.folder.launcher_is_alive():
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.005)
