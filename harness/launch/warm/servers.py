"""The fork servers of this process, and which of them can stand in for a program."""

import atexit
import contextlib
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from ...protocol import warm
from ...protocol.folder import NO_RUN, VARIABLE
from ...protocol.warm import Import
from .. import reaper
from ..output import is_readable
from .lessons import begins_with_torch
from .programs import Program

_MOST_IDLE = 8
_SERVE = "from _training_harness.probe.forkserver import server; server.main()"
# Launchers and pytest set these for each process. No native code reads them as it loads, and a
# server knows which of them Python has read.
_PER_PROCESS = (
    *("RANK", "LOCAL_", "GROUP_", "ROLE_", "NODE_RANK", "WORLD_SIZE", "MASTER_", "TORCHELASTIC_"),
    *("TORCH_NCCL_ASYNC_ERROR_HANDLING", "ACCELERATE_", "PL_", "PYTEST_CURRENT_TEST"),
)


class Need(NamedTuple):
    """What a server must have loaded, and how."""

    program: Program
    environment: Mapping[str, str]
    imports: list[Import]
    declared: Sequence[str]
    hash_seed: str
    #: What a library draws as it loads is the same in all forks, so compared runs take turns.
    turn: int

    @property
    def interpreter(self) -> object:
        python, paths = Path(self.program.words[0]), self.environment.get("PYTHONPATH", "")
        is_relative = not all(Path(each).is_absolute() for each in paths.split(os.pathsep))
        # A version manager's shim picks the interpreter by the working folder.
        cwd = self.program.cwd if is_relative or "shims" in python.parts else None
        return python.parent, python.resolve(), self.hash_seed, [*self.declared], cwd

    @property
    def place(self) -> object:
        return (self.program.cwd, self.program.home, self.turn) if self.imports else None

    def is_like(self, other: "Need") -> bool:
        return (self.imports, self.place) == (other.imports, other.place)

    @property
    def variables(self) -> dict[str, str]:
        own = {VARIABLE: NO_RUN, "PYTHONHASHSEED": self.hash_seed}
        return {name: v for name, v in self.environment.items() if name != warm.ADDRESS} | own


class Fork:
    """Answers like a `subprocess.Popen`."""

    def __init__(self, line: socket.socket) -> None:
        self._line = line
        self.pid: int = warm.receive(line)[0]
        self._status: int | None = None

    def poll(self) -> int | None:
        is_known = self._status is not None or is_readable(self._line.fileno(), 0)
        return self.wait() if is_known else None

    def wait(self) -> int:
        if self._status is None:
            with self._line:
                status = warm.receive(self._line)[0]
            self._status = -signal.SIGKILL if status is None else status
        return self._status


class Server:
    def __init__(self, need: Need, parent: "Server | None") -> None:
        """A `parent` spares it the loading of what that has."""
        self.need, self.users = need, 0
        self._variables = need.variables
        self._report: dict[str, Any] | None = None
        self._lock = threading.Lock()
        self._popen = None
        self._control, theirs = warm.channel()
        with theirs:
            if not (parent and (pid := parent.fork({}, [theirs.fileno()]))):
                self._popen = subprocess.Popen(
                    [need.program.words[0], "-c", _SERVE],
                    env=self._variables,
                    cwd=need.program.cwd,
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                pid = self._popen.pid
        self._process = psutil.Process(pid)
        reaper.server_starts(pid)
        places = {"cwd": str(need.program.cwd), "home": str(need.program.home)}
        others = warm.changes(parent._variables, self._variables) if parent else {}
        load = {"imports": need.imports, "declared": [*need.declared], "program": need.program.name}
        try:
            warm.send(self._control, load | places | {"variables": others, "turn": need.turn})
        except OSError:
            self._report = {}

    def report(self, patience: float | None) -> dict[str, Any]:
        """Waits until it has loaded. Without "environment", it has failed to."""
        with self._lock:
            if self._report is None:
                is_done = is_readable(self._control.fileno(), patience)
                self._report = (is_done and warm.receive(self._control)[0]) or {}
            return self._report

    @property
    def is_loading(self) -> bool:
        return self._report is None and not is_readable(self._control.fileno(), 0)

    def suits(self, need: Need) -> bool:
        """Whether its libraries would have loaded alike with these variables. Wait for it first."""
        report = self._report or {}
        now, read = report.get("environment", {}), report.get("read", ())
        return all(
            # What the libraries set as they load, a process inherits from one that has them.
            (value is not None and value == now.get(name))
            or (name.startswith(_PER_PROCESS) and name not in read)
            for name, value in warm.changes(self._variables, need.variables).items()
        )

    def may_suit(self, need: Need) -> bool:
        """Without waiting: it may yet set a variable that it lacks."""
        other = dict(self._variables.items() - need.variables.items())
        is_near = not self.is_loading or all(name.startswith(_PER_PROCESS) for name in other)
        return is_near and self.need.interpreter == need.interpreter

    def leads_to(self, need: Need) -> bool:
        if not self.need.imports:
            return begins_with_torch(need.imports)
        is_start = need.imports[: len(self.need.imports)] == self.need.imports
        return is_start and self.need.place == need.place

    def fork(self, request: Mapping[str, object], files: Sequence[int]) -> int | None:
        with self._lock, contextlib.suppress(OSError):
            warm.send(self._control, request, files)
            pid: int | None = warm.receive(self._control)[0]
            return pid
        return None

    def close(self) -> None:
        with contextlib.suppress(psutil.Error):
            self._process.kill()
        if self._popen:
            self._popen.wait()
        self._control.close()


#: The one that was used last comes last.
_servers: list[Server] = []
_lock = threading.RLock()


def take(need: Need, patience: float | None) -> Server:
    """One that is loading or has loaded what is needed. Give it to `release`."""
    with _lock:
        near = [each for each in _servers if each.may_suit(need)]
        same = [each for each in near if each.need.is_like(need)]
        earlier = [each for each in near if each not in same and each.leads_to(need)]
        # One that is still loading is no faster than a new one that makes the imports in order.
        earlier = [each for each in earlier if not each.is_loading]
        earlier.sort(key=lambda each: -len(each.need.imports))
        if not same and not earlier:
            return _hold(Server(need, None))
        for each in (*same, *earlier):
            _hold(each)
    try:
        for each in (*same, *earlier):
            report = each.report(patience)
            if each in same and each.suits(need):
                return _hold(each)
            is_whole = "environment" in report and (report["has_torch"] or not each.need.imports)
            if is_whole and each.suits(need):
                return _hold(Server(need, each))
        return _hold(Server(need, None))
    finally:
        release(*same, *earlier)


def load_ahead(need: Need) -> None:
    with _lock:
        alike = [each for each in _servers if each.may_suit(need) and each.need.is_like(need)]
    if not any(each.is_loading for each in alike):
        release(take(need, None))


def _hold(server: Server) -> Server:
    with _lock:
        server.users += 1
        _servers[:] = [*(each for each in _servers if each is not server), server]
    return server


def release(*servers: Server) -> None:
    with _lock:
        for server in servers:
            server.users -= 1
        for server in [each for each in _servers if not each.users][:-_MOST_IDLE]:
            discard(server)


def discard(server: Server) -> None:
    with _lock:
        if server in _servers:
            _servers.remove(server)
            server.close()


@atexit.register
def close_servers() -> None:
    for server in _servers[:]:
        discard(server)
