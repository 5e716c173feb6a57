"""Starts runs and their ranks by forking a process that has their libraries loaded."""

import contextlib
import hashlib
import logging
import os
import secrets
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil

from ..protocol import warm
from ..protocol.folder import RunFolder
from ..protocol.messages import StandsFor
from ..protocol.warm import Import
from .job import Job
from .view import View
from .warm import lessons, servers
from .warm.children import Listener
from .warm.programs import Program, program_of
from .warm.servers import Fork, Need, Server

log = logging.getLogger("harness")

# Forks share their server's hash seed. So there are two servers, and runs that get compared
# take turns, as do ranks. The seeds are drawn anew for each harness process.
_BASE_SEED = 1 + secrets.randbelow(2**31)
_LOADS_AHEAD = True
# Python and torch read these as they load, so a fork cannot take on other values.
_READ_EARLY = ("PYTHON", "OMP_", "MKL_", "ATEN_", "DNNL_", "ONEDNN_")

is_off = False
_loads_libraries = ContextVar("loads_libraries", default=True)


@contextlib.contextmanager
def turned_off() -> Iterator[None]:
    global is_off
    previous, is_off = is_off, True
    try:
        yield
    finally:
        is_off = previous


@contextlib.contextmanager
def only_torch() -> Iterator[None]:
    """Within, only a plain `python` command is forked, and it imports other libraries by itself."""
    token = _loads_libraries.set(False)
    try:
        yield
    finally:
        _loads_libraries.reset(token)


def is_only_torch() -> bool:
    return not _loads_libraries.get()


def hash_seed(slot: int) -> str:
    return str(_BASE_SEED + slot)


class _Choice(NamedTuple):
    server: Server
    #: The fields of a request that say what the fork is to become.
    request: dict[str, object]


class Starter:
    """The warm starts of one run."""

    def __init__(
        self,
        job: Job,
        words: Sequence[str],
        environment: Mapping[str, str],
        cwd: Path,
        view: View | None,
        folder: RunFolder,
    ) -> None:
        self._job, self._view, self._folder = job, view, folder
        is_on = sys.platform == "linux" and not (job.cold or is_off)
        # A recording is the user's real training, and is made once.
        self._is_plain = job.is_recording or is_only_torch()
        program = program_of(words, environment, cwd) if is_on else None
        #: Whether more is done than `only_torch` allows. What is declared is always done.
        self.was_preloaded = bool(program and program.words[1:] != [*words[1:]] and not job.preload)
        if self._is_plain and self.was_preloaded:
            program, self.was_preloaded = None, False
        self._program, self._is_launcher = program, bool(program and program.is_launcher)
        self._origin, self.environment = environment, dict(environment)
        self._learns = not self._is_plain and _may_load_libraries(job)
        #: Those made for the processes that the run has started.
        self.forks: list[psutil.Process] = []
        self._starts = Counter[tuple[str, int | None]]()
        self._first: _Choice | None = None
        self._held: list[Server] = []
        self._lock, self._has_ended = threading.Lock(), False
        # What a server forks would lie outside the run's private view.
        self._listener = Listener(self._fork_child) if is_on and not view else None
        if self._listener:
            self.environment[warm.ADDRESS] = self._listener.address

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_forking()
        servers.release(*self._held)
        with contextlib.suppress(OSError):
            lessons.learn(self._folder)

    def prepare(self) -> None:
        """Waits for the server of the run's first process."""
        if not self._program:
            return
        if self._is_launcher:
            # Its ranks get this variable, and can then be forked from the same servers.
            self._origin = {"OMP_NUM_THREADS": "1", **self._origin}
        turn = 0 if self._is_launcher else self._job.slot
        self._first = self._choose(self._program, self._origin, turn, "first")
        if not self._first:
            self.environment.pop(warm.ADDRESS, None)

    def fork(self, output: int) -> Fork | None:
        """The run's first process, or None if that has to start cold."""
        if not self._first:
            return None
        request = self._first.request | {"environment": self.environment, "view": self._view}
        request |= {"files": [0, 1, 2], "blocked": [], "ignored": []}
        ours, theirs = warm.channel()
        with theirs, Path(os.devnull).open() as nothing:
            files = [theirs.fileno(), nothing.fileno(), output, output]
            if self._first.server.fork(request, files):
                return Fork(ours)
        ours.close()
        servers.discard(self._first.server)
        return None

    def stop_forking(self) -> None:
        with self._lock:
            self._has_ended = True
        if self._listener:
            self._listener.close()

    def _fork_child(self, request: dict[str, Any], files: list[int]) -> None:
        environment = request["environment"]
        program = program_of(request["words"], environment, Path(request["cwd"]))
        rank = _rank_in(environment)
        is_rank = rank != _rank_in(self._origin)
        turn, role = self._job.slot + (rank or 0), "child"
        if program and (is_rank or self._is_launcher):
            # One that its launcher starts again is a restart, and gets another hash seed.
            with self._lock:
                earlier = self._starts[program.name, rank]
                self._starts[program.name, rank] += 1
            turn, role = turn + earlier, "restarted child" if earlier else role
        if program and self._job.preload:
            is_alike = _early_settings(environment) == _early_settings(self._origin)
            choice = self._choose(program, self._origin, turn, role) if is_alike else None
        elif program and (is_rank or self._is_launcher) and not self._is_plain:
            self.was_preloaded = True
            is_alike = request["confinement"] == warm.confinement()
            choice = self._choose(program, environment, turn, role) if is_alike else None
            # What a rank starts in its turn is no rank, though it has those variables.
            del environment[warm.ADDRESS]
        else:
            return
        with self._lock, contextlib.suppress(psutil.Error):
            if self._has_ended or not choice:
                return
            if pid := choice.server.fork(request | choice.request, files):
                self._folder.post(StandsFor(request["pid"], pid))
                self.forks.append(psutil.Process(pid))

    def _choose(
        self, program: Program, environment: Mapping[str, str], turn: int, role: str
    ) -> _Choice | None:
        job = self._job
        # A restart may import less, and must not find loaded what it has forgotten.
        whole = role, job.is_restart, program.name, job.cwd or Path.cwd(), job.command.words
        name = hashlib.sha256(repr(whole).encode()).hexdigest()
        while True:
            known = lessons.recall(name)
            imports = (program.first_imports() if known is None else known) if self._learns else []
            needs = [self._need(program, environment, imports, turn + each) for each in (0, 1)]
            server = servers.take(needs[0], job.timeout)
            with self._lock:
                if self._has_ended:
                    servers.release(server)
                    return None
                self._held.append(server)
            # The next run will want the other one, and it can load in the meantime. Under a
            # launcher, the next rank does.
            if _LOADS_AHEAD and not (self._is_launcher and _rank_in(environment) is not None):
                other = needs[1]._replace(imports=[]) if program.is_launcher else needs[1]
                servers.load_ahead(other)
            report = server.report(job.timeout)
            if "environment" in report:
                break
            servers.discard(server)
            if not needs[0].imports:
                if job.preload:
                    log.warning("starting cold: %s cannot be preloaded", " or ".join(job.preload))
                return None
            log.debug("not preloading all that %s imports: %s", program.name, report)
            lessons.cut_short(name, imports[: report.get("unfit", 0)])
        request = {"words": program.words, "cwd": str(program.cwd), "home": str(program.home)}
        learns = self._learns and known is None
        self.was_preloaded |= bool(needs[0].imports)
        return _Choice(server, request | {"learner": not job.preload and name, "learns": learns})

    def _need(
        self,
        program: Program,
        environment: Mapping[str, str],
        imports: list[Import],
        turn: int,
    ) -> Need:
        seed = environment.get("PYTHONHASHSEED", "random")
        if "hash-order" in self._job.plan.pins:
            turn = self._job.plan.pins["hash-order"]
        seed = hash_seed(turn % 2) if seed == "random" else seed
        wanted = lessons.worth_loading(imports)
        return Need(program, environment, wanted, self._job.preload, seed, turn % 2)


def _may_load_libraries(job: Job) -> bool:
    # Libraries note the working folder as they load, and another commit may have others.
    is_settled = not (job.commit or "{dir}" in (job.cwd or ""))
    # The inspectors must be in place before a library takes torch's functions by name.
    return is_settled and not (job.preload or job.plan.inspects)


def _rank_in(environment: Mapping[str, str]) -> int | None:
    rank = environment.get("LOCAL_RANK") or environment.get("RANK") or ""
    return int(rank) if rank.isdecimal() else None


def _early_settings(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_READ_EARLY)}
