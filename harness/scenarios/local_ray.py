"""Ray for one script: the cluster that its run is on, or else a private one on loopback."""

import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray._raylet import (  # type: ignore[attr-defined]  # Ray's stub leaves these out
    DASHBOARD_AGENT_LISTEN_PORT_NAME,
    METRICS_AGENT_PORT_NAME,
    METRICS_EXPORT_PORT_NAME,
    persist_port,
)

from ..protocol import cluster
from .ray_settings import LOCAL, TRAINING

_OBJECT_STORE_BYTES = 100 << 20  # by default Ray reserves 30% of the machine's memory

# Each of these would lead a part of Ray to some other cluster, or to the files of a job on it.
_OTHER_CLUSTER = (
    *("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_REDIS_ADDRESS"),
    *cluster.JOB_VARIABLES,
)

_DASHBOARD_AGENT_PORTS = (
    METRICS_AGENT_PORT_NAME,
    METRICS_EXPORT_PORT_NAME,
    DASHBOARD_AGENT_LISTEN_PORT_NAME,
)
_NOT_IN_USE = -1

# One for the whole process, because Ray caches the first token that it reads.
_TOKEN = secrets.token_hex()


def scenario_ray(*, cpus: int, gpus: int = 0, data_bytes: int = 0) -> AbstractContextManager[None]:
    """The cluster that the harness has put this run on, or else `local_ray`."""
    if cluster.VARIABLE in os.environ:
        return _given_cluster(cpus)
    return local_ray(cpus=cpus, gpus=gpus, data_bytes=data_bytes)


@contextmanager
def _given_cluster(cpus: int) -> Iterator[None]:
    with (
        # Ray would refuse these variables in a job that sets one of them too.
        mock.patch.dict(os.environ, TRAINING, RAY_OVERRIDE_JOB_RUNTIME_ENV="1"),
        ray.init(runtime_env={"env_vars": TRAINING}),
    ):
        # Ray would wait for ever.
        if (total := ray.cluster_resources().get("CPU", 0)) < cpus:
            sys.exit(f"This needs {cpus} CPUs, and the Ray cluster has {total:g}. Add a node.")
        yield


@contextmanager
def local_ray(*, cpus: int, gpus: int = 0, data_bytes: int = 0) -> Iterator[None]:
    """Run the block with a new Ray whose workers inherit this process's environment.

    `cpus` only counts slots for Ray's scheduler, so it may exceed the number of cores.
    `data_bytes` is the size of what the script will put in the object store.
    """
    with (
        mock.patch.dict(os.environ, LOCAL),
        _short_temporary_folder() as folder,
        _no_wait_for_agents(),
    ):
        for name in _OTHER_CLUSTER:
            os.environ.pop(name, None)
        # Without a token of its own, Ray creates one in the user's home and leaves it there.
        token_file = Path(folder, "token")
        token_file.write_text(_TOKEN)
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(token_file)
        earlier = set(psutil.Process().children(recursive=True))
        try:
            _start(cpus, gpus, _OBJECT_STORE_BYTES + data_bytes, folder)
            yield
        finally:
            _stop(spare=earlier)


def _short_temporary_folder() -> tempfile.TemporaryDirectory[str]:
    # A socket's path holds about 104 bytes, and Ray appends up to 66 to this folder's.
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > 24 and Path("/tmp").is_dir():
        parent = "/tmp"
    return tempfile.TemporaryDirectory(prefix="ray-", dir=parent)


@contextmanager
def _no_wait_for_agents() -> Iterator[None]:
    """Tell the raylet its agents' ports, or it aborts unless they report them within 15 seconds.

    That limit has no setting, and each agent must import Ray first, which a busy machine misses.
    """
    start_raylet = Node.start_raylet
    with socket.socket() as reserved:
        # Bound but not listening: the agent can take the port, and the system hands it to no other.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("", 0))

        def start_with_ports(node: Node, *args: Any, **kwargs: Any) -> None:
            node._ray_params.runtime_env_agent_port = reserved.getsockname()[1]
            for name in _DASHBOARD_AGENT_PORTS:
                persist_port(node.get_session_dir_path(), node.node_id, name, _NOT_IN_USE)
            start_raylet(node, *args, **kwargs)

        with mock.patch.object(Node, "start_raylet", start_with_ports):
            yield


def _start(cpus: int, gpus: int, object_store_bytes: int, folder: str) -> None:
    # `ray.init` has no option for any of these.
    with (
        # Ray read this from the environment when it was imported.
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # `uv run` would have the workers copy the current folder and install it again.
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Even with the dashboard and usage statistics off, this server asks the cloud
        # providers' metadata addresses where it runs.
        mock.patch.object(Node, "start_api_server"),
        # The autoscaler, which has nothing to scale.
        mock.patch.object(Node, "start_monitor"),
    ):
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            object_store_memory=object_store_bytes,
            include_dashboard=False,
            _temp_dir=folder,
        )


def _stop(spare: set[psutil.Process]) -> None:
    # `ray.shutdown` returns while workers still run and write to the temporary folder.
    # List them first: once their parent has gone, they are no longer our descendants.
    started = set(psutil.Process().children(recursive=True)) - spare
    try:
        ray.shutdown()
    finally:
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(started, timeout=5)
