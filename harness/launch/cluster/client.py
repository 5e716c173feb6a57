"""The harness's end of a run on the cluster.

The connection to Ray is held by a process of its own, the broker. Ray ends a driver that loses
its head node with exit status 1, which here would read as a failed check.
"""

import contextlib
import logging
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing.connection import Client, Connection
from pathlib import Path

from ...errors import UsageError
from ...protocol.cluster import JOB_VARIABLES
from ...protocol.folder import RunFolder
from ...protocol.messages import Point
from ...trace.manifest import listed_variables
from .. import forkserver, pacing, workspace
from ..job import Job, OnWait
from ..output import is_readable
from ..progress import Progress
from ..run import Run
from ..supervision import raise_if_interrupted
from .messages import ClusterError, Order

log = logging.getLogger("harness")

_IMPORT_ROOT = str(Path(__file__).parents[3])
_SERVE = "import sys; sys.path.insert(0, sys.argv[1]); import {0}.broker as b; b.main(sys.argv[2])"
# Seconds for a port to answer, for Ray to connect, and for the nodes to be cleaned up.
_PORT_PATIENCE, _RAY_PATIENCE, _CLOSING_PATIENCE = 5, 90, 60
_BROKER_ENVIRONMENT = {
    # `uv run` would have the nodes copy the current folder and install it again.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # A port that answers and is not Ray's would be tried for many minutes.
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_py_gcs_connect_timeout_s": "8",
}
_REMEDY = (
    "Run the harness on a node of the cluster, and give the head's address as `ray start` "
    "takes it: HOST:PORT, or auto."
)


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = address
        self._key = secrets.token_hex().encode()
        self._lock = threading.Lock()
        self._cleanup = contextlib.ExitStack()
        #: The broker's socket, or why there is none. An unreachable address is tried once.
        self._socket: str | Exception | None = None

    def launch(
        self, job: Job, on_wait: OnWait, resources: Mapping[str, float], source: Path | None
    ) -> Run:
        with self._broker() as broker:
            folder = RunFolder(job.root or workspace.new_folder(job.label))
            directory = job.directory or folder.root / "dir"
            directory.mkdir(exist_ok=True)
            command = replace(job.command, variables=_variables(job))
            order = Order(
                job=replace(job, command=command, cold=job.cold or forkserver.is_off, paced=False),
                root=folder.root,
                directory=directory,
                resources=resources,
                caller=Path.cwd(),
                source=source,
                workspace=job.root or folder.root.parent,
            )
            _send(broker, order)
            _follow(broker, job, folder, on_wait)
        run = Run(folder, directory, job.slot)
        pacing.run_ended(min((each.started for each in run.trace.trainings), default=0.0))
        return run

    def total(self, resource: str) -> float:
        """How much of it the live nodes have, used or not."""
        with self._broker() as broker:
            _send(broker, resource)
            return float(_receive(broker))  # type: ignore[arg-type]

    def close(self) -> None:
        self._cleanup.close()

    @contextlib.contextmanager
    def _broker(self) -> Iterator[Connection]:
        with self._lock:
            if self._socket is None:
                try:
                    self._socket = self._connect()
                except (ClusterError, UsageError) as error:
                    self._socket = error
        if isinstance(self._socket, Exception):
            raise self._socket
        with _head_in_reach():
            connection = Client(self._socket, authkey=self._key)
        # To hang up is to have the run ended.
        with connection:
            yield connection

    def _connect(self) -> str:
        _require_listener(self._address)
        if find_spec("ray") is None:
            raise UsageError("A Ray address needs Ray. Install the version that the cluster runs.")
        # Its socket goes there, and TMPDIR may be too long for a socket's path.
        home = self._cleanup.enter_context(tempfile.TemporaryDirectory("", "harness-", "/tmp"))
        errors = Path(home, "errors")
        with errors.open("wb") as file:
            process = subprocess.Popen(
                [sys.executable, "-c", _SERVE.format(__package__), _IMPORT_ROOT, self._address],
                cwd=home,
                env=_BROKER_ENVIRONMENT | os.environ,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                bufsize=0,
                start_new_session=True,
            )
        self._cleanup.callback(_dismiss, process)
        assert process.stdin
        assert process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(self._key + b"\n")
        reason = f"no answer within {_RAY_PATIENCE} s"
        if is_readable(process.stdout.fileno(), _RAY_PATIENCE):
            if line := process.stdout.readline():
                return os.fsdecode(line.rstrip(b"\n"))
            process.wait()
            reason = errors.read_text(errors="replace").strip().rpartition("\n")[2]
        process.kill()
        raise ClusterError(f"Cannot join the Ray cluster at {self._address} ({reason}). {_REMEDY}")


def _follow(broker: Connection, job: Job, folder: RunFolder, on_wait: OnWait) -> None:
    progress, started = None, 0.0
    while True:
        while not broker.poll(0.1):
            raise_if_interrupted()
            if progress:
                progress.update(time.monotonic() - started)
        match _receive(broker):
            case "note", str(text):
                log.info("%s: %s", job.label, text)
                progress = None
            case "ready", _:
                # Each node's launcher knows only of that node's runs.
                with pacing.turn_to_start(wait=job.paced and "clock" not in job.plan.pins):
                    _send(broker, True)
                progress, started = Progress(job.label, folder), time.monotonic()
            case "waiting", Point() as point:
                _send(broker, on_wait(point, folder))
            case "error", Exception() as error:
                raise error
            case _:
                return


def _variables(job: Job) -> dict[str, str]:
    """A node has its own environment. Of ours it gets what decides the code and the numbers."""
    inherited = listed_variables() | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    inherited |= {name: os.environ[name] for name in JOB_VARIABLES if name in os.environ}
    inherited.pop("CUDA_VISIBLE_DEVICES", None)
    variables = inherited | dict(job.command.variables)
    if "hash-order" in job.plan.pins and variables.get("PYTHONHASHSEED", "random") == "random":
        # Each node would choose another.
        variables["PYTHONHASHSEED"] = forkserver.hash_seed(job.plan.pins["hash-order"])
    return variables


def _require_listener(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "/" in host or not (host and port.isdecimal() and int(port) < 2**16):
        raise UsageError(f"{address!r} cannot be used as a Ray address. {_REMEDY}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _PORT_PATIENCE).close()
    except (OSError, UnicodeError) as error:
        raise ClusterError(f"No Ray cluster answers at {address} ({error}). {_REMEDY}") from None


def _send(broker: Connection, message: object) -> None:
    with _head_in_reach():
        broker.send(message)


def _receive(broker: Connection) -> object:
    with _head_in_reach():
        return broker.recv()


@contextlib.contextmanager
def _head_in_reach() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise ClusterError(
            "The connection to the Ray cluster was lost: its head, or the node on this machine, "
            "is gone. Bring it back, and run the check again."
        ) from None


def _dismiss(broker: "subprocess.Popen[bytes]") -> None:
    try:
        broker.communicate(timeout=_CLOSING_PATIENCE)
    except subprocess.TimeoutExpired:
        broker.kill()
        broker.communicate()
