"""Hooks on the ways in which a process ends."""

import os
import signal
from typing import Any

from ...protocol.messages import StandsFor
from ...trace.evidence import Evidence
from ...trace.exits import Exit, is_noted, note_exit
from ..runtime import current, life
from ..runtime.patching import before
from ..runtime.registry import Patch


def _watch_exit(owner: Any, name: str) -> None:
    before(lambda status=None: life.exit_requested(status))(owner, name)
    life.watch()


def _kill(pid: int, number: int) -> None:
    ends = number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT) and pid != os.getpid()
    if not (ends and current.has_joined()):
        return
    pid = dict(current.folder.posted(StandsFor)).get(pid, pid)
    if is_noted(current.folder.trace, pid):
        note_exit(current.folder.trace, pid, Exit(was_dismissed=True))


PATCHES = [
    Patch("sys:exit", Evidence.PROCESSES, _watch_exit),
    Patch(
        "builtins:exit.__class__.__call__",
        Evidence.PROCESSES,
        before(lambda _, code=None: life.exit_requested(code)),
    ),
    Patch("os:_exit", Evidence.PROCESSES, before(lambda status: life.exits_with(status))),
    Patch("os:kill", Evidence.PROCESSES, before(_kill)),
    Patch(
        "threading:excepthook",
        Evidence.PROCESSES,
        before(lambda failure: life.thread_dies(failure.exc_value)),
    ),
]
