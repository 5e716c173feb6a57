"""Which recorders follow the training of this process.

Inferred steps count only in a run that has no others, and the probe cannot know that beforehand.
Unless the plan tells, both ways to count are therefore recorded until a torch optimizer shows up.
"""

from ...trace.light_writer import LightWriter
from ...trace.writer import TraceWriter
from ..runtime import current
from ..state import identity
from ..state.inventory import Inventory
from .inferred import InferredSteps
from .light import LightRecorder
from .steps import StepRecorder

# A recorder that waits for its first step piles up all batches and losses until then.
_MOST_WAITED = 10_000


class Recorders:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._writers: dict[bool, TraceWriter] = {}
        self.plain: StepRecorder | None = None
        self.inferred: InferredSteps | None = None
        self._inherited: list[StepRecorder] = []
        self._trial: str | None = None
        self._has_optimizer = False
        #: Whether a torch optimizer or `mark_step` has made a step.
        self.has_plain_steps = False
        #: What `current` gives from now on, unless a trial begins.
        self.only: StepRecorder | None = None

    @property
    def existing(self) -> list[StepRecorder]:
        return [each for each in (self.plain, self.inferred) if each]

    def current(self) -> list[StepRecorder]:
        """The last of them has the count."""
        if (trial := identity.trial()) not in (None, self._trial):
            if isinstance(self.plain, LightRecorder):
                self.plain.end()
            self._trial, self.plain, self.inferred = trial, None, None
        self.only = self.plain if self.has_plain_steps else None
        if self.plain and self.has_plain_steps:
            return [self.plain]
        infers = current.plan.infers_steps
        if not self.inferred and (infers or (infers is None and not self._has_optimizer)):
            writer = self._writer(inferred=True)
            self.inferred = InferredSteps(writer, self._inventory, is_tentative=not infers)
        if infers or (self.inferred and self.inferred.number > _MOST_WAITED):
            self.plain = None
        elif not self.plain:
            writer = self._writer(inferred=False)
            if isinstance(writer, LightWriter):
                self.plain = LightRecorder(writer, self._inventory)
            else:
                self.plain = StepRecorder(writer, self._inventory)
        return self.existing

    def optimizer_made(self) -> None:
        """Nearly always it steps, and so its run is spared the work of inferring."""
        self._has_optimizer = True
        if self.inferred and self.inferred.is_tentative and not self.inferred.number:
            self.inferred = None

    def plain_step(self) -> bool:
        """One is about to be made. Says whether it is to be recorded as such."""
        if not current.plan.infers_steps:
            self.inferred, self._has_optimizer, self.has_plain_steps = None, True, True
        return self.has_plain_steps

    def after_fork(self) -> None:
        for writer in self._writers.values():
            writer.close()
        # To free a pinned batch calls CUDA, which aborts a forked loader worker.
        self._inherited += self.existing
        self._writers, self.plain, self.inferred, self.only = {}, None, None, None

    def _writer(self, *, inferred: bool) -> TraceWriter:
        if inferred not in self._writers:
            # A hand-written update shows only in the weights, which are thus read at every step.
            kind = LightWriter if current.plan.light and not inferred else TraceWriter
            self._writers[inferred] = kind(current.folder.trace, identity.process())
        return self._writers[inferred]
