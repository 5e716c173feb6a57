"""What two traces show of their RNGs at the step at which the runs diverge."""

import itertools
from functools import cached_property

from ..compare.align import paired_ranks
from ..compare.aspects import circumstances, data_differences, table_distance
from ..trace.events import ITERATOR, WORKER
from ..trace.precision import step_epsilon
from ..trace.rngs import TORCH, TORCH_GLOBALS, Rng, RngStates
from ..verdict import Difference
from .batches import current_pass
from .divergence import Divergence
from .residue import gradient_factor


class RngAnalysis:
    """The facts that the rules in blame.py go by. RNGs have their names in the first run."""

    def __init__(self, divergence: Divergence) -> None:
        rows, sides = divergence.comparison.rows, divergence.comparison.sides
        assert rows
        assert sides
        self.divergence, self._rows = divergence, rows
        #: Rank 0 of each run, its step that differs, and the start of that step's pass.
        self.trainings = sides[0][0], sides[1][0]
        self.steps = rows[0][0], rows[1][0]
        self.passes = list(map(current_pass, self.trainings, self.steps))
        self._ranks = [(x, y) for _, x, y in paired_ranks(*rows)]
        #: How the batches and the model's inputs differ.
        self.data = {each.aspect: each for each in data_differences(*rows)}
        #: The RNGs that start in another state in two loader workers that were seeded alike.
        self.in_workers = self._differing_in_workers()
        #: Those, and the RNGs that differ as the step begins.
        self.differing = self.in_workers | {
            clue.name: clue
            for x, y in self._ranks
            for clue in circumstances(x, y)
            if clue.aspect == "rng"
        }

    @cached_property
    def in_use(self) -> list[str]:
        """The RNGs that differ, and that the training draws from as it goes."""
        training = self.trainings[0]
        new_passes = {event.step for event in training.events(ITERATOR)}
        moving: set[str] = set()
        for before, after in itertools.pairwise(training.steps()):
            moved = set(after.rngs.differing_in(before.rngs))
            # Every new iterator takes a seed from torch's, and dropout is judged by itself.
            is_explained = before.number in new_passes or before.draws
            # Light steps lie between the two.
            is_explained |= any(at in new_passes for at in range(before.number + 1, after.number))
            moving |= moved.difference(TORCH_GLOBALS if is_explained else ())
        return [name for name in self.differing if name in moving]

    @property
    def has_other_model(self) -> bool:
        ours, theirs = (
            [(column.shape, column.dtype) for column in step.weights_in.layout]
            for step in self.steps
        )
        return ours != theirs

    @property
    def could_data_be_drawn(self) -> bool:
        """Whether the data differs, and not in its size or its epoch's start, as by no RNG."""
        sizes = {sum(len(b.samples) for step in row for b in step.data) for row in self._rows}
        starts = {event.step for event in self.passes if event}
        return bool(self.data) and len(sizes) == 1 and len(starts) <= 1

    @property
    def could_gradients_be_drawn(self) -> bool:
        """Whether they differ by more than rounding, and not by a mere factor, as by no RNG."""
        limit = 100 * step_epsilon(self.steps[0])
        return any(
            table_distance("gradients", x, y) > limit and not gradient_factor(x, y)
            for x, y in self._ranks
        )

    @property
    def was_torch_restored(self) -> bool:
        checkpoint = self.divergence.checkpoint
        return checkpoint is not None and any(
            TORCH in RngStates.of(save).equal_in(states)
            for states in self.divergence.restart_rngs()
            for save in checkpoint.saves
        )

    @property
    def pass_states(self) -> int:
        """In how many states of torch's RNG the two runs began their passes; 0 without loaders."""
        states = {event and event.details["rng"][TORCH] for event in self.passes}
        return 0 if None in states else len(states)

    def _differing_in_workers(self) -> dict[str, Difference]:
        ours, theirs = (
            {
                (event.details["seed"], event.details["worker"]): RngStates.of(event.details)
                for event in run.trace.events(WORKER)
            }
            for run in (self.divergence.reference, self.divergence.other)
        )
        return {
            name: Difference(
                step=self.steps[0].number,
                aspect="rng",
                name=name,
                detail=f"the state of {Rng.named(name).title} differs in the loader's workers",
            )
            for worker, states in ours.items()
            for name in states.differing_in(theirs.get(worker, states))
        }
