"""The cluster's nodes: a seat on one that Ray chooses, and an agent on each that takes part."""

import contextlib
import io
import math
import secrets
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError

from ...errors import HarnessError
from . import agent, remote
from .messages import ClusterError, NodeLost
from .mirror import Mirror
from .shipment import PACKAGE

T = TypeVar("T")

_NODE_ID = "ray.io/node-id"
_ACCELERATOR = "ray.io/accelerator-type"
# Each run that is being started, stopped or copied takes up one.
_AGENT_THREADS = 16
# Seconds. Ray needs a while to declare a node dead, and would choose it again meanwhile.
_SHUNNED = 90

cloudpickle.register_pickle_by_value(remote)
_hold_seat: Any = ray.remote(remote.hold_seat)
_Agent: Any = ray.remote(remote.HarnessAgent)


class Node:
    def __init__(self, id: str, home: Path, package: bytes) -> None:
        self.id = id
        self.name = _name(id)
        #: The working folders that it has copies of, by the copy's path.
        self.copies: dict[Path, Mirror] = {}
        self._actor = _Agent.options(
            num_cpus=0,
            max_concurrency=_AGENT_THREADS,
            label_selector={_NODE_ID: id},
        ).remote()
        self._result(self._actor.open.remote(home, package))

    def call(self, function: Callable[..., T], *args: Any) -> T:
        """Call one of the harness's functions there."""
        result: T = self._result(self._actor.call.remote(function, *args))
        return result

    def _result(self, reference: Any) -> Any:
        # Ray would wait for ever to place an actor on a node that has gone.
        while not ray.wait([reference], timeout=2)[0]:
            if self.id not in live_nodes():
                raise NodeLost(self.id, self.name)
        try:
            return ray.get(reference)
        except RayTaskError as error:
            if isinstance(error.cause, HarnessError):
                raise error.cause from None
            if isinstance(error.cause, OSError):
                raise ClusterError(f"On Ray node {self.name}: {error.cause}.") from None
            raise
        except RayError:
            raise NodeLost(self.id, self.name) from None


@dataclass(frozen=True)
class Seat:
    """Resources on one node, which Ray holds for a run."""

    node: str
    gpus: list[str]
    release: Callable[[], None]


class Nodes:
    def __init__(self) -> None:
        #: The harness's folder, at the same path on every node.
        self.home = Path("/tmp", f"harness-ray-{secrets.token_hex(6)}")
        #: The node on which each `{dir}` was last used.
        self.last_host: dict[Path, str] = {}
        #: For the copies of working folders, which runs side by side have in common.
        self.copying = threading.Lock()
        self._package = _zipped_package()
        self._nodes: dict[str, Node] = {}
        self._lock = threading.Lock()
        #: When each node was last found not to answer.
        self._lost: dict[str, float] = {}
        self._processors: dict[str, str] = {}
        #: For each request, the hardware on which its first run was made.
        self._first_hardware: dict[str, tuple[str, str]] = {}

    def get(self, id: str) -> Node:
        with self._lock:
            if id not in self._nodes:
                self._nodes[id] = Node(id, self.home, self._package)
            return self._nodes[id]

    def give_up(self, id: str) -> None:
        """If only its agent has died, the node gets another once it is chosen again."""
        self._lost[id] = time.monotonic()
        self._nodes.pop(id, None)

    def require_all(self, ids: set[str]) -> None:
        for id in ids - live_nodes().keys():
            raise NodeLost(id, _name(id))

    @contextlib.contextmanager
    def seat(
        self, wanted: Mapping[str, float], preferred: str | None, waiting: Callable[[], None]
    ) -> Iterator[Seat]:
        """`waiting` is called each second for which the cluster is busy."""
        while True:
            candidates = self._candidates(wanted, preferred)
            with _requested(wanted, candidates) as task:
                while not (granted := ray.wait([task], timeout=1)[0]):
                    waiting()
                    if self._candidates(wanted, preferred) != candidates:
                        break
                if not granted:
                    continue
                try:
                    id, self._processors[id], gpus = ray.get(next(task))
                except RayError:
                    raise NodeLost("", "that was to take the run") from None
                labels = live_nodes().get(id, {}).get("Labels", {})
                hardware = self._hardware(id, labels, wanted)
                if self._first_hardware.setdefault(_in_words(wanted), hardware) == hardware:
                    yield Seat(id, gpus, lambda: ray.cancel(task))
                    return

    def close(self) -> None:
        for node in list(self._nodes.values()):
            with contextlib.suppress(NodeLost):
                node.call(agent.close_house)

    def _candidates(self, wanted: Mapping[str, float], preferred: str | None) -> list[str]:
        """Other hardware rounds differently, so runs that ask for the same get the same."""
        first = self._first_hardware.get(_in_words(wanted))
        large = {
            id: node["Labels"]
            for id, node in live_nodes().items()
            if time.monotonic() - self._lost.get(id, -math.inf) > _SHUNNED
            and all(node["Resources"].get(name, 0) >= wanted[name] for name in wanted)
        }
        alike = [
            id
            for id, labels in large.items()
            if id not in self._processors or first in (None, self._hardware(id, labels, wanted))
        ]
        if not alike:
            like = " and the hardware of the earlier runs" if large else ""
            after = ", since one was lost" if self._lost else ""
            raise ClusterError(
                f"No node of the Ray cluster has {_in_words(wanted)}{like}{after}. Add such a "
                "node, or ask for other resources."
            )
        return [preferred] if preferred in alike else sorted(alike)

    def _hardware(
        self, id: str, labels: Mapping[str, str], wanted: Mapping[str, float]
    ) -> tuple[str, str]:
        return self._processors[id], labels.get(_ACCELERATOR, "") if wanted.get("GPU") else ""


def live_nodes() -> dict[str, dict[str, Any]]:
    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}


@contextlib.contextmanager
def _requested(wanted: Mapping[str, float], candidates: list[str]) -> Iterator[Any]:
    others = dict(wanted)
    task = _hold_seat.options(
        num_cpus=others.pop("CPU"),
        num_gpus=others.pop("GPU", 0),
        memory=others.pop("memory", None),
        resources=others,
        max_retries=0,
        label_selector={_NODE_ID: f"in({','.join(candidates)})"},
    ).remote()
    try:
        yield task
    finally:
        ray.cancel(task)


def _name(id: str) -> str:
    addresses = [node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == id]
    return " at ".join([id[:8], *addresses])


def _in_words(wanted: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={amount:g}" for name, amount in sorted(wanted.items()))


def _zipped_package() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for path in PACKAGE.rglob("*"):
            if "__pycache__" not in path.parts:
                archive.write(path, path.relative_to(PACKAGE.parent))
    return buffer.getvalue()
