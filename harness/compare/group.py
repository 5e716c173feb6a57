"""Walks through the steps of two groups of ranks."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from ..trace.events import SAVE
from ..trace.records import BY_HAND
from ..trace.spoilt import spoilt_weights
from ..verdict import Difference
from . import aspects, idle, scratch
from .align import Group, Row, paired_ranks, paired_rows
from .coverage import Coverage
from .noise_floor import EARLY_STEPS, NoiseFloor
from .options import STORED, CompareOptions
from .saves import Saves

_circumstances = operator.attrgetter("optimizer", "settings", "eval_mode", "precisions")


@dataclass
class Comparison:
    #: The earliest thing that differs in the first step at which the runs disagree.
    difference: Difference | None = None
    #: The first step after which the weights differ.
    first_step: int | None = None
    steps: int = 0
    #: How many of them come after NaN or infinity has spoilt the weights, and from which step on.
    spoilt_steps: int = 0
    spoilt_from: int | None = None
    #: The first step that both have.
    start: int = 0
    #: The first difference of each kind up to `difference`, harmless ones too.
    clues: list[Difference] = field(default_factory=list)
    #: What a pass leaves out, in words.
    remarks: list[str] = field(default_factory=list)
    #: The two sides of the step that `difference` is in.
    rows: tuple[Row, Row] | None = None
    margin: float = math.inf
    #: The ranks of the training that this is about, in each run, and what it was allowed.
    sides: tuple[Group, Group] | None = None
    noise_floor: NoiseFloor | None = None
    #: Every compared step is bitwise identical.
    is_bitwise: bool = True
    #: The file that `difference` is in, if it is in one, and for the JSON what became of the files.
    file: str | None = None
    files: dict[str, object] = field(default_factory=dict)
    #: What was compared and where the difference lies, if a run has light steps.
    light: Coverage | None = None

    def clue(self, aspect: str) -> Difference | None:
        return next((clue for clue in self.clues if clue.aspect == aspect), None)


class GroupComparer:
    def __init__(
        self,
        a: Group,
        b: Group,
        options: CompareOptions,
        noise_floor: NoiseFloor | None,
        named: bool,
    ) -> None:
        self._a, self._b = a, b
        self._options = options
        self._deciding = set(options.deciding)
        self._noise_floor = noise_floor
        larger = max(a, b, key=len)
        self._labels = [str(each.identity) if named or len(larger) > 1 else "" for each in larger]
        #: The RNGs that are known to differ.
        self._other_rng: set[str] = set()
        #: The first tensor that differs and played no part.
        self._unused = ""
        #: The first run's side of the latest state that was compared in full.
        self._last_row: Row = []
        self._scratch = scratch.find_scratch(a, b)
        self._result = Comparison(sides=(a, b), noise_floor=noise_floor)

    def compare(self) -> Comparison:
        result, until, last = self._result, self._options.until, 0
        for index, (ours, theirs) in enumerate(paired_rows(self._a, self._b, until)):
            result.start = result.start or ours[0].number
            result.steps += ours[0].number != last
            last = ours[0].number
            result.is_bitwise = result.is_bitwise and _bitwise_equal(ours, theirs)
            if self._noise_floor and index == EARLY_STEPS and not result.clue("data"):
                # From here on the tolerance is wide, and other samples could hide in it. Where
                # they differed from the start, as with other padding, the gradients have spoken.
                self._deciding.add("data")
            if not result.difference and not self._is_nothing_new(ours, theirs):
                self._look_at_everything(ours, theirs, index)
            if result.difference and not result.first_step and not _bitwise_equal(ours, theirs):
                differs = any(self._tensor_differences(ours, theirs, ["weights"], index))
                result.first_step = last if differs else None
            self._last_row = ours
            self._compared(ours, theirs)
        self._look_between()
        if not result.difference:
            self._count_spoilt_steps()
        if not result.difference and not self._deciding.isdisjoint(STORED):
            self._look_at_saves()
        if not result.difference and self._options.same_length:
            result.difference = self._length_difference(until)
        if self._unused:
            result.remarks.append(
                f"{self._unused} differs, but its module was never called, changed or saved"
            )
        if scheduler := result.clue("scheduler"):
            result.remarks.append(
                f"{scheduler.detail}, which has not changed the rate yet but may later"
            )
        return result

    def _compared(self, ours: Row, theirs: Row) -> None:
        """For a subclass: the result now covers this step."""

    def _look_between(self) -> None:
        """For a subclass: add to the result what the runs have besides full steps."""

    def _count_spoilt_steps(self) -> None:
        result, row = self._result, self._last_row
        if any(map(spoilt_weights, row)):
            firsts = (next(filter(spoilt_weights, each.steps()), row[0]) for each in self._a)
            result.spoilt_from = min(step.number for step in firsts)
            result.spoilt_steps = result.steps - max(result.spoilt_from - result.start, 0)

    def _look_at_saves(self) -> None:
        is_same_size = len(self._a) == len(self._b)
        # A save's digests are those of the rank's own shards.
        is_sharded = any(each.is_sharded for each in (*self._a, *self._b))
        if is_sharded and not (is_same_size and self._options.one_program):
            if any(self._a[0].events(SAVE)):
                self._result.remarks.append("what the runs save is sharded, and was not compared")
            return
        # Where one script's steps agree in every bit, rounding explains nothing that it saves.
        may_round = self._noise_floor and not (
            self._result.is_bitwise and self._options.one_program
        )
        limit = self._noise_floor.saved_limit if self._noise_floor and may_round else None
        for rank in range(len(self._a) if is_same_size else 1):
            saves = Saves(self._a[rank], self._b[rank], one_program=self._options.one_program)
            if found := saves.difference(self._options.until, limit, self._deciding):
                self._result.difference = replace(found, training=self._labels[rank])
                return
            self._result.remarks += saves.remarks()

    def _is_nothing_new(self, ours: Row, theirs: Row) -> bool:
        """Nearly all steps of a long trace are settled here, without a look at their tensors."""
        return _bitwise_equal(ours, theirs) and all(
            _circumstances(x) == _circumstances(y)
            and [batch[:3] for batch in x.batches] == [batch[:3] for batch in y.batches]
            and (x.rng == y.rng or self._other_rng.issuperset(x.rngs.differing_in(y.rngs)))
            for x, y in zip(ours, theirs, strict=True)
        )

    def _look_at_everything(self, ours: Row, theirs: Row, index: int) -> None:
        scratch.leave_out(self._scratch, [*ours, *theirs], index)
        unused = self._leave_out_idle(ours, theirs)
        found = list(self._tensor_differences(ours, theirs, aspects.TABLES, index))
        if _is_by_hand(ours, theirs) and all(each.aspect != "weights" for each in found):
            # They were read before the script clipped them, or added them up over passes or ranks.
            found = [each for each in found if each.aspect != "gradients"]
        found += aspects.data_differences(ours, theirs)
        self._result.remarks = self._result.remarks or aspects.left_out(ours[0], theirs[0])
        for rank, x, y in paired_ranks(ours, theirs):
            found += (replace(d, training=self._labels[rank]) for d in aspects.circumstances(x, y))
        known = set(map(_kind, self._result.clues))
        for each in found:
            if _kind(each) not in known:
                known.add(_kind(each))
                self._result.clues.append(each)
        self._other_rng = {name for aspect, name in known if aspect == "rng"}
        if deciding := [each for each in found if each.aspect in self._deciding]:
            entering = [each for each in found if each.aspect == "weights_in"]
            self._result.difference, self._result.rows = (entering + deciding)[0], (ours, theirs)
            # A model may be used without being called, and then it is a suspect.
            if unused and not self._result.clue("side_in"):
                self._result.clues.append(unused)

    @functools.cached_property
    def _idle(self) -> set[str]:
        return idle.idle_tensors(self._a, self._b)

    def _leave_out_idle(self, ours: Row, theirs: Row) -> Difference | None:
        """Gives the difference that has gone with them, if one has."""
        pairs = [(x, y) for _, x, y in paired_ranks(ours, theirs)]
        found = next(filter(None, (aspects.table_difference("side_in", *p) for p in pairs)), None)
        if not (found and self._idle):
            return None
        idle.leave_out(self._idle, [*ours, *theirs])
        if found.name not in self._idle:
            return None
        self._unused = self._unused or found.name
        return found

    def _tensor_differences(
        self, ours: Row, theirs: Row, tables: Iterable[str], index: int
    ) -> Iterator[Difference]:
        one_is_marked = [ours[0].optimizer, theirs[0].optimizer].count("mark_step") == 1
        for table in tables:
            if one_is_marked and table.endswith("_in"):
                continue  # mark_step is told only what leaves a step.
            limit = self._noise_floor.limit(table, index) if self._noise_floor else None
            if self._noise_floor and limit is None:
                continue
            for rank, x, y in paired_ranks(ours, theirs):
                if limit is not None:
                    distance = aspects.table_distance(table, x, y)
                    is_raw = table == "gradients" and _is_by_hand(ours, theirs)
                    if distance and table in self._deciding and not is_raw:
                        self._result.margin = min(self._result.margin, limit / distance)
                    if distance <= limit:
                        continue
                if difference := aspects.table_difference(table, x, y, limit):
                    yield replace(difference, training=self._labels[rank])
                    break

    def _length_difference(self, until: int | None) -> Difference | None:
        ours, theirs = (
            min((t.last_step, t.last_turn) for t in each) for each in (self._a, self._b)
        )
        step = min(ours[0], theirs[0])
        if ours == theirs or (until is not None and step >= until):
            return None
        detail = f"the first run ends at step {ours[0]}, the second at step {theirs[0]}"
        if ours[0] == theirs[0]:
            detail = (
                f"after the last step, other optimizers step {ours[1]} against {theirs[1]} times"
            )
        return Difference(step=step + 1, aspect="length", detail=detail, training=self._labels[0])


def _bitwise_equal(ours: Row, theirs: Row) -> bool:
    return [step.bits for step in ours] == [step.bits for step in theirs]


def _is_by_hand(ours: Row, theirs: Row) -> bool:
    return BY_HAND in (ours[0].optimizer, theirs[0].optimizer)


def _kind(difference: Difference) -> tuple[str, str]:
    return difference.aspect, difference.name if difference.aspect == "rng" else ""
