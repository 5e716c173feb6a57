"""Ray for one script: the cluster that its run is on, or else a private one on loopback."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
import ray
from ray._private import ray_constants
from ray._private.node import Node

from ..probe import ray_hooks

_OBJECT_STORE_BYTES = 100 << 20  # by default Ray reserves 30% of the machine's memory
_LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"

_ON_THIS_MACHINE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite the name, Linux obeys it too
    "RAY_USAGE_STATS_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    # torch's rendezvous asks DNS for the name of ::ffff:127.0.0.1; this makes glibc send nothing.
    "RES_OPTIONS": "attempts:0",
}
_PRIVATE_RAY = {
    # Every process and thread that the script does not need competes with those it does.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
    # Other programs that fill the machine's memory must not cause a restart.
    "RAY_memory_monitor_refresh_ms": "0",
}
_TRAINING = {
    "OMP_NUM_THREADS": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # Ray Train takes one report, or notices one dead worker, per poll: 2 s by default.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
    # Other programs that fill the machine's cores must not cause an error.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "300",
    "TUNE_FUNCTION_THREAD_TIMEOUT_S": "60",
}

# Each of these would lead a part of Ray to some other cluster.
_OTHER_CLUSTER = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_REDIS_ADDRESS")

# One for the whole process, because Ray caches the first token that it reads.
_TOKEN = secrets.token_hex()


def scenario_ray(*, cpus: int, gpus: int = 0, data_bytes: int = 0) -> AbstractContextManager[None]:
    """The cluster that the harness has put this run on, or else `local_ray`."""
    if ray_hooks.VARIABLE in os.environ:
        return _given_cluster(cpus)
    return local_ray(cpus=cpus, gpus=gpus, data_bytes=data_bytes)


@contextmanager
def _given_cluster(cpus: int) -> Iterator[None]:
    with mock.patch.dict(os.environ, _TRAINING), ray.init(runtime_env={"env_vars": _TRAINING}):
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
    environment = _ON_THIS_MACHINE | _PRIVATE_RAY | _TRAINING
    with mock.patch.dict(os.environ, environment), _short_temporary_folder() as folder:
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
