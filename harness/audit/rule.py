"""What an audit rule is given, and what it answers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from ..causes import cause
from ..compare.align import Group, Row
from ..trace.events import ITERATOR, Event
from ..trace.evidence import Evidence
from ..trace.inspections import Finding
from ..trace.light import LightStep
from ..trace.records import Step
from ..verdict import Cause


class RankSteps(NamedTuple):
    """One full step of a training. Both lists are empty unless every rank has it in full."""

    #: Rank 0's, which is all that most rules need.
    lead: Step
    #: Each rank's, as it was recorded.
    recorded: Row
    #: Each rank's, with sharded tensors whole.
    whole: Row


class Fault(NamedTuple):
    """What a rule has found, and from which step."""

    step: int
    cause: Cause
    #: In a light recording, the earliest step from which it may be, if the rule knows that.
    earliest: int | None = None


class Lack(NamedTuple):
    """The fault could be there, but the trace does not hold what would show it."""

    #: Completes "not checked, since …".
    reason: str


#: The reason of a rule that needs many full steps in a row.
LIGHT = "it takes every step in full"


class Sound:
    """No later step or event could show the fault."""


class Inapplicable:
    """The training turned out to have nothing of what the rule is about, such as a scheduler."""


Answer = Fault | Lack | Sound | Inapplicable


class RunFacts(NamedTuple):
    """What holds for all trainings of a run."""

    unseen: Collection[Evidence]
    #: By `--steps`, so that its end says nothing.
    was_stopped: bool
    #: Whether the probe's inspectors were at work, and what each has reported.
    was_inspected: bool
    findings: Mapping[str, Sequence[Finding]]


class Rule:
    """Looks for one fault in one training, and keeps nothing for each step.

    The driver calls `start`, then `step` and `event` in the order of the run, then `finish`.
    The first answer that is not None is final, and the rule gets no further call.
    """

    cause_id: ClassVar[str]
    #: What it looks for, to name it by where it could not.
    title: ClassVar[str]
    #: The evidence besides the steps without which it is not run.
    needs: ClassVar[Collection[Evidence]] = ()

    def __init__(self, group: Group, first: RankSteps, run: RunFacts) -> None:
        self.group = group
        #: The training's first step, which `step` gets as well.
        self.first = first
        self.run = run
        #: Suspicions that are no proof, for the verdict's notes.
        self.notes: list[str] = []

    @property
    def is_light(self) -> bool:
        """Then `step` gets only some of the steps."""
        return self.group[0].is_light

    def applies(self) -> bool:
        """Say whether a training of this kind can have the fault. If not, nothing is reported."""
        return True

    def start(self) -> None:
        """Set up the rule's state."""

    def step(self, steps: RankSteps) -> Answer | None:
        return None

    def light(self, steps: list[LightStep]) -> Answer | None:
        """Take a step that some rank has only as a light one, as each rank made it."""
        return None

    def event(self, event: Event[Any]) -> Answer | None:
        """Take an event of rank 0, or of a loader's worker if the rule needs `WORKERS`."""
        return None

    def finish(self) -> Answer | None:
        return None

    def fault(
        self,
        step: int,
        detail: str,
        *,
        where: str | None = None,
        library_line: str | None = None,
        fix: str | None = None,
        earliest: int | None = None,
    ) -> Fault:
        """Make this rule's finding. Without `fix` it has the cause's usual one."""
        found = cause(self.cause_id, detail, where=where, fix=fix)
        return Fault(step, replace(found, library_line=library_line), earliest)

    def suspect(self, detail: str, where: str | None = None) -> None:
        """Note what would be this fault, if the script did not perhaps intend it."""
        self.notes.append(f"perhaps {self.cause_id}{f' at {where}' if where else ''}: {detail}")

    def loop_line(self) -> str | None:
        """Find the user's line that iterates over the first step's loader."""
        used = {batch.loader for batch in self.first.lead.batches}
        passes = (event.details for event in self.group[0].events(ITERATOR))
        return next((each["where"] for each in passes if each["loader"] in used), None)
