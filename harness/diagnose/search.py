"""What the diagnoses of a rerun and of a pair share: their pins, replays and last look."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from ..causes import CAUSES, SOURCES, cause, pins_for
from ..compare.group import Comparison
from ..compare.traces import compare
from ..experiments.experiment import Experiment, RepeatSecond
from ..launch.run import Run
from ..outputs.files import release
from ..protocol.plan import Pins, Plan
from ..verdict import Cause
from . import gpu
from .budget import Budget, NoReplay, require_replay
from .leads import Lead
from .nondeterminism import NondeterminismSearch
from .residue import OTHER_GRADIENTS
from .rounding import tried_with_rounding

# Tried in turn. A false time or process id breaks some scripts, such as one that asks the system
# about its own process.
_PIN_SETS: tuple[Pins, ...] = (
    dict.fromkeys(SOURCES, 0),
    {id: 0 for id in SOURCES if id != "clock"},
)
_INTERMITTENT = (
    "the difference comes and goes: some runs that were set up alike agree and others do not, "
    "so a single pass does not show that it is gone"
)


@dataclass
class Diagnosis:
    causes: list[Cause] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


class CauseSearch(ABC):
    """A search by replays, which may be cut short at any of them."""

    def __init__(
        self,
        experiment: Experiment,
        comparison: Comparison,
        allow: Collection[str],
        budget: Budget,
        pins: Pins,
    ) -> None:
        assert comparison.difference
        self.experiment, self.comparison = experiment, comparison
        self.difference = comparison.difference
        self.allow, self.pins = allow, pins
        self._budget = budget
        self.found: list[Cause] = []
        #: By cause id, the replays in which an operator can be looked for.
        self.leads: dict[str, Lead] = {}
        self.is_intermittent = False

    @classmethod
    def diagnose(
        cls, experiment: Experiment, comparison: Comparison, allow: Collection[str], budget: Budget
    ) -> Diagnosis:
        """Find the causes of the difference in `comparison`, other than the allowed ones."""
        for pins in _PIN_SETS:
            search = cls(experiment, comparison, allow, budget, pins_for(allow) | pins)
            result = Diagnosis()
            try:
                search.run()
                break
            except NoReplay as reason:
                result.notes.append(str(reason))
                if budget.is_spent or any(each.confirmed for each in search.found):
                    break
        causes = search.causes(cut_short=bool(result.notes))
        if len(causes) == 1 and not result.notes:
            try:
                causes = [tried_with_rounding(causes[0], experiment, comparison, budget)]
            except NoReplay as reason:
                result.notes.append(f"--rounding was not tried, since {reason}")
        for each in causes or [cause("unknown", "no replay explains the difference")]:
            if lead := search.leads.get(each.id):
                each = each if result.notes else _narrow(each, lead, result)
                if each.id == "kernel":
                    operator = result.details.get("operator", {}).get("name")
                    each = gpu.with_hazards(each, lead.comparison, operator)
            result.causes.append(each)
        if search.is_intermittent:
            result.notes.append(_INTERMITTENT)
            result.details["intermittent"] = True
        return result

    @abstractmethod
    def run(self) -> None:
        """Make the replays. Raises NoReplay when it cannot go on."""

    @abstractmethod
    def causes(self, *, cut_short: bool) -> list[Cause]:
        """List what is known so far."""

    def recurs(self, run: Run) -> bool:
        """Whether a replay may have come out as one of the two runs that were compared."""
        if self.comparison.file:
            return True  # Their files are gone.
        options = replace(self.experiment.options, same_length=False, same_trainings=False)
        groups = self.experiment.groups
        originals = self.experiment.first, self.experiment.second
        return any(not compare(groups(each), groups(run), options).difference for each in originals)

    def search_nondeterminism(self, search: NondeterminismSearch, *, expected: bool) -> None:
        try:
            search.run(expected=expected)
        finally:
            self.found += search.found
            self.leads |= search.leads
            self.is_intermittent |= search.is_intermittent

    def repeat_first(self, plan: Plan) -> tuple[Run, RepeatSecond]:
        """As `Experiment.repeat`, but each run is paid from the budget and must be evidence."""
        originals = self.experiment.first, self.experiment.second
        with self._budget.spend():
            first, repeat = self.experiment.repeat(plan)
        release(first, only=self.comparison.file)

        def repeat_second(plan: Plan) -> Run:
            with self._budget.spend():
                run = repeat(plan)
            release(run, only=self.comparison.file)
            return require_replay(run, originals)

        return require_replay(first, originals), repeat_second


def _narrow(found: Cause, lead: Lead, result: Diagnosis) -> Cause:
    try:
        finding = lead.follow()
    except NoReplay as reason:
        result.notes.append(f"no operator is named, since {reason}")
        return found
    if finding is None:
        return found
    if finding.is_nondeterministic and found.id != "kernel":
        # Replays agreed by luck, or deterministic algorithms did not make them agree.
        fix = f"{CAUSES['kernel'].fix}; if that does not reach it, use another operator"
        found = cause("kernel", "an operator gives other outputs for the same inputs", fix=fix)
    if finding.is_other_argument and found.harm == "rounding":
        found = cause("computation", OTHER_GRADIENTS, confirmed=found.confirmed)
    result.details = finding.details | result.details
    return finding.added_to(found)
