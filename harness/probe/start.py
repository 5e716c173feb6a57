"""Installs each hook when its library is imported. Until then a process pays next to nothing."""

import os

from ..trace.plan import NO_RUN
from . import current, guard, pins
from .imports import when_imported


def start(folder: str) -> None:
    if "TRAINING_HARNESS_NURSERY" in os.environ:
        from .warm import proxy

        proxy.hand_over()
    if folder != NO_RUN:
        current.join(folder)
    when_imported("random", "generators:watch_python")
    when_imported("numpy.random", "generators:watch_numpy")
    when_imported(
        "torch", "torch_hooks:watch_torch", "generators:watch_torch", "storage_hooks:watch_torch"
    )
    when_imported("torch", "loader_hooks:watch_torch")
    when_imported("torch._inductor.output_code", "torch_hooks:watch_inductor")
    when_imported("torch.distributed.checkpoint", "storage_hooks:watch_distributed")
    when_imported("safetensors.torch", "storage_hooks:watch_safetensors")
    when_imported("ignite.engine.engine", "framework_hooks:watch_ignite")
    for lightning in ("lightning.pytorch", "pytorch_lightning"):
        connector = f"{lightning}.trainer.connectors.logger_connector.logger_connector"
        when_imported(connector, "framework_hooks:watch_lightning_metrics")
        when_imported(f"{lightning}.trainer.trainer", "framework_hooks:watch_lightning_trainer")
    when_imported("ray.train.v2.api.train_fn_utils", "framework_hooks:watch_ray")
    when_imported("ray.tune.trainable.trainable_fn_utils", "framework_hooks:watch_ray")
    if "TRAINING_HARNESS_CLUSTER" in os.environ:
        when_imported("ray._private.worker", "ray_hooks:watch_connection")
        when_imported("ray.train._checkpoint", "ray_hooks:watch_checkpoints")
        when_imported("ray.train._internal.storage", "ray_hooks:watch_storage")
        when_imported("ray.train.v2._internal.execution.storage", "ray_hooks:watch_storage")
    if folder != NO_RUN:
        follow_plan()


def follow_plan() -> None:
    guard.install()
    pins.install()
