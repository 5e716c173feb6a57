"""Hooks on Ray Train and Ray Tune, and on a driver whose workers the probe cannot reach."""

import contextlib
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ...protocol import cluster
from ...protocol.messages import RayStarted
from ...trace.evidence import Evidence
from ..runtime import current, interrupts
from ..runtime.patching import Original, around
from ..runtime.registry import Patch, reading
from .frameworks import report

#: In a trial, the `report` of Ray Train V1 calls that of Tune.
_is_reporting = ContextVar("is_reporting", default=False)
_TRAIN = "ray.train.v2.api.train_fn_utils"
_PATIENCE_SECONDS = 60


def _report(original: Original, metrics: Any, *args: Any, **kwargs: Any) -> Any:
    # First, because Tune stops a trial by never returning from this call.
    if not _is_reporting.get():
        report(metrics)
        interrupts.before_interrupt(_await_controller)
    token = _is_reporting.set(True)
    try:
        return original(metrics, *args, **kwargs)
    finally:
        _is_reporting.reset(token)


def _await_controller() -> None:
    """Ray Train polls for reports, and restarts from the last checkpoint that it has collected."""
    # Neither Tune nor an older Ray Train has a way to ask.
    with contextlib.suppress(KeyError, AttributeError, TypeError, RuntimeError):
        train = sys.modules[_TRAIN]
        committed = train.CheckpointConsistencyMode.COMMITTED
        train.get_all_reported_checkpoints(committed, timeout_s=_PATIENCE_SECONDS)


def _start_raylet(original: Original, node: Any, *args: Any, **kwargs: Any) -> Any:
    _without_torch(lambda: current.folder.post(RayStarted(node.session_name)))
    return original(node, *args, **kwargs)


def _connect(original: Original, node: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("mode") == sys.modules["ray._private.worker"].SCRIPT_MODE:
        _without_torch(lambda: _note_foreign_workers(node))
    return original(node, *args, **kwargs)


def _note_foreign_workers(node: Any) -> None:
    """Workers inherit the probe from their raylet, and within a Ray job that was there before."""
    if RayStarted(node.session_name) not in current.folder.posted(RayStarted):
        current.lose(Evidence.CLUSTER, cluster.JOINED)


def _without_torch(action: Callable[[], None]) -> None:
    """In place of `safely`, which would make each of Ray's processes import torch."""
    # In a run on a cluster, ray_cluster.py takes the probe to the workers.
    if current.recording and cluster.VARIABLE not in os.environ:
        try:
            action()
        except Exception:
            current.report_fault("recording stopped")


_REPORTS = (
    f"{_TRAIN}:report",
    "ray.train._internal.session:report",
    "ray.tune.trainable.trainable_fn_utils:report",
)
PATCHES = [
    *(Patch(target, Evidence.METRICS, around(_report)) for target in _REPORTS),
    *reading(Evidence.TRIALS, "ray.train._internal.session:_session"),
    Patch("ray._private.node:Node.start_raylet", Evidence.CLUSTER, around(_start_raylet)),
    Patch(
        "ray._private.worker:connect",
        Evidence.CLUSTER,
        around(_connect),
        reads=["ray._private.worker:SCRIPT_MODE"],
    ),
]
