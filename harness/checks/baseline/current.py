"""Tonight's run of a training, as a baseline sees it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

from ...baselines.cost import Cost
from ...baselines.environment import environment_of
from ...baselines.metrics import Better, directions, metrics_of
from ...baselines.options import Options
from ...baselines.steps import final_digest
from ...baselines.store import Store
from ...errors import UsageError
from ...launch.evidence import require_fresh_start
from ...launch.run import Run
from ...launch.supervision import side_by_side
from ...outputs.digests import final_digests
from ...training import Training, command_of, new_run, other_slot, require_evidence


@dataclass
class CurrentRun:
    training: Training
    #: The time, the commit and the command.
    origin: dict[str, str]
    store: Store
    options: Options
    higher: Sequence[str]
    lower: Sequence[str]
    jobs: int

    @cached_property
    def run(self) -> Run:
        return self.training.run()

    @cached_property
    def environment(self) -> dict[str, str]:
        return environment_of(self.run)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return metrics_of(self.run)

    @cached_property
    def files(self) -> dict[str, str]:
        return final_digests(self.run)

    @cached_property
    def cost(self) -> Cost:
        return Cost.of(self.run)

    @cached_property
    def better(self) -> dict[str, Better]:
        """The metrics that tell quality. Unless they are named, a stored choice stands."""
        store, options = self.store, self.options
        if not (self.higher or self.lower or options.calibrate):
            if store.calibration:
                return store.calibration.better
            if store.baselines and not options.update:
                return store.nearest(self.environment).better
        return directions(self.metrics, self.higher, self.lower)

    def again(self, label: str) -> Run:
        run = new_run(self.training, label, slot=other_slot(self.training))
        require_fresh_start(self.run, run)
        return require_evidence(self.training, run, "the second run")

    def further_runs(self, start: int, stop: int) -> list[Run]:
        """With the seeds that come `start` to `stop` - 1 after the training's own."""
        trainings = seeds_of(self.training, stop)[start:]
        launches = [partial(new_run, each, f"seed {each.seed}") for each in trainings]
        # Side by side, runs would overwrite each other's metrics in a file that they share.
        file = self.training.metrics_file
        jobs = self.jobs if not file or "{dir}" in f"{self.training.cwd}{file}" else 1
        return [
            require_evidence(each, run, f"the run with seed {each.seed}")
            for each, run in zip(trainings, side_by_side(launches, jobs), strict=True)
        ]

    def details(self) -> dict[str, Any]:
        """What every verdict and the history hold."""
        return {
            "seed": self.training.seed,
            "environment": self.environment,
            "weights": final_digest(self.run.trace),
            "cost": asdict(self.cost),
        }


def seeds_of(training: Training, count: int) -> list[Training]:
    trainings = [replace(training, seed=training.seed + offset) for offset in range(count)]
    if command_of(trainings[0]) == command_of(trainings[-1]):
        raise UsageError(
            "Bounds need runs with other seeds, and this training takes none. Put {seed} into its "
            "command, or give its function a parameter named seed."
        )
    return trainings
