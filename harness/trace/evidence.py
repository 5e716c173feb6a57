"""The kinds of evidence that the probe supplies, and its notes on those that it could not."""

import json
import os
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from ..errors import TraceError

_SUFFIX = ".unseen"


class Evidence(StrEnum):
    STEPS = "steps"
    FORWARD = "forward"
    BACKWARD = "backward"
    SCHEDULERS = "schedulers"
    SCALERS = "scalers"
    KERAS = "keras"
    MODES = "modes"
    SHARDS = "shards"
    TRIALS = "trials"
    BATCHES = "batches"
    ORDER = "order"
    WORKERS = "workers"
    RNGS = "rngs"
    CHECKPOINTS = "checkpoints"
    METRICS = "metrics"
    ERRORS = "errors"
    COMPILATION = "compilation"
    CLUSTER = "cluster"
    PROCESSES = "processes"
    TRAININGS = "trainings"
    REPLAY = "replay"
    INSPECTION = "inspection"


TITLES = {
    Evidence.STEPS: "the steps and their tensors",
    Evidence.FORWARD: "forward passes and the model's inputs",
    Evidence.BACKWARD: "backward passes and their losses",
    Evidence.SCHEDULERS: "the schedulers' state",
    Evidence.SCALERS: "the gradient scalers' state",
    Evidence.KERAS: "the state of Keras' optimizers",
    Evidence.MODES: "the layers in eval mode",
    Evidence.SHARDS: "which tensors are shards of FSDP",
    Evidence.TRIALS: "which trial a step belongs to",
    Evidence.BATCHES: "the loaders' passes and batches",
    Evidence.ORDER: "the order of a loader's samples",
    Evidence.WORKERS: "the RNGs of loader workers",
    Evidence.RNGS: "some RNGs",
    Evidence.CHECKPOINTS: "some saves and loads",
    Evidence.METRICS: "the metrics that the framework reports",
    Evidence.ERRORS: "errors that end the framework's loop",
    Evidence.COMPILATION: "which code ran compiled",
    Evidence.CLUSTER: "the script's workers and folders on a Ray cluster",
    Evidence.PROCESSES: "some processes",
    Evidence.TRAININGS: "a part of the training",
    Evidence.REPLAY: "what a replay would have shown",
    Evidence.INSPECTION: "what an audit inspects in the live training",
}


class Unseen(NamedTuple):
    """Evidence that a run lacks, as when a library has renamed what the probe patches."""

    evidence: Evidence
    reason: str

    def __str__(self) -> str:
        return f"not seen: {TITLES[self.evidence]} ({self.reason})"

    def write(self, folder: Path) -> None:
        with (folder / f"{os.getpid()}{_SUFFIX}").open("ab", buffering=0) as file:
            file.write(json.dumps(self).encode() + b"\n")


def read_unseen(folder: Path) -> list[Unseen]:
    """What any process of the run has noted, each once."""
    found = set()
    for path in folder.glob(f"*{_SUFFIX}"):
        try:
            for evidence, reason in map(json.loads, path.read_bytes().splitlines()):
                found.add(Unseen(Evidence(evidence), str(reason)))
        except (ValueError, TypeError) as error:
            raise TraceError(f"{path} cannot be read ({error}). Record the run again.") from None
    return sorted(found)
