"""Lightning's DDP on one machine, behaving as a cluster job that can be preempted."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.strategies import DDPStrategy

from harness.errors import HarnessError
from harness.scenarios import devices


def local_strategy(device: str, ranks: int, port: int) -> DDPStrategy:
    """DDP over loopback, started by Lightning's own launcher even inside a SLURM job."""
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        del os.environ[name]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=str(port),
        NODE_RANK="0",
        GLOO_SOCKET_IFNAME=loopback,
        NCCL_SOCKET_IFNAME=loopback,
        # torch's rendezvous would ask DNS for the name of the loopback address.
        RES_OPTIONS="attempts:0",
        # Without this the launcher picks a thread count from the machine's cores.
        OMP_NUM_THREADS=str(torch.get_num_threads()),
    )
    # Trainer(devices=...) refuses to put two ranks on one GPU; a list given here may.
    gpus = max(torch.cuda.device_count(), 1)
    return DDPStrategy(
        parallel_devices=[
            torch.device("cuda", rank % gpus) if device == "cuda" else torch.device("cpu")
            for rank in range(ranks)
        ],
        cluster_environment=LightningEnvironment(),
        process_group_backend=devices.collective_backend(device, ranks),
        # DDP regroups its gradient buckets after a process's first step, so a resumed step adds
        # three or more ranks up in another order. This option keeps the first grouping.
        find_unused_parameters=ranks > 2,
    )


@contextmanager
def joined_ranks(strategy: DDPStrategy) -> Iterator[None]:
    """Ends only once the other ranks have. Lightning's launcher does not wait for them."""
    launcher: Any = strategy.launcher
    try:
        yield
        torch.distributed.destroy_process_group()
        for rank, process in enumerate(launcher.procs, start=1):
            if status := process.wait():
                raise HarnessError(f"Rank {rank} exited with status {status}. See its output.")
    finally:
        for process in launcher.procs:
            process.kill()
            process.wait()


def hpc_checkpoints(folder: Path) -> list[Path]:
    """The files among which `ckpt_path="hpc"` picks the one with the highest number."""
    return list(folder.glob("hpc_ckpt_*.ckpt"))


class Preempted(Exception):
    """Raised from `fit` on every rank, once the checkpoint is complete."""


class SaveOnPreemption(Checkpoint):
    """After SIGUSR1 to any rank, finishes the batch, saves for `ckpt_path="hpc"` and stops.

    Lightning's own handler saves wherever the signal lands, which may be halfway through a step.
    Create this just before `fit`, and list it after the other checkpoint callbacks.
    """

    def __init__(self) -> None:
        self._signalled = False
        signal.signal(signal.SIGUSR1, self._note_signal)
        # The launched ranks inherit the mask, so a signal waits until they have a handler too.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGUSR1})

    def teardown(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        # Python drops its handlers as it exits, and a late signal must not fail a finished run.
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        # A restart from an epoch's last batch would skip its validation, so that one waits.
        if not trainer.is_last_batch:
            self._stop_if_signalled(trainer)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._stop_if_signalled(trainer)

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        self._signalled = True

    def _stop_if_signalled(self, trainer: pl.Trainer) -> None:
        if trainer.strategy.reduce_boolean_decision(self._signalled, all=False):
            path = Path(trainer.default_root_dir, f"hpc_ckpt_{trainer.global_step}.ckpt")
            trainer.save_checkpoint(path, weights_only=False)
            raise Preempted(f"Preempted after step {trainer.global_step}; saved {path}")
