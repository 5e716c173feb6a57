"""Dropout masks and noise that repeat, because torch's RNG is seeded alike again and again."""

from ..trace.evidence import Evidence
from ..trace.inspections import Inspection
from ..trace.records import Step
from ..trace.rngs import TORCH_GLOBALS
from .data import is_fresh
from .rule import LIGHT, Answer, Lack, RankSteps, Rule

_TELLING_STEPS = 8
_MOST_REMEMBERED = 64


class RepeatedNoise(Rule):
    cause_id = "repeated-noise"
    title = "random draws that repeat"
    needs = (Evidence.RNGS, Evidence.FORWARD)

    def start(self) -> None:
        self._previous: Step | None = None
        self._begin()

    def _begin(self) -> None:
        #: The first steps that draw, by their RNGs' states and their samples.
        self._first: dict[tuple[tuple[str, ...], int], int] = {}
        self._repeats: list[tuple[int, int]] = []
        self._streak: list[int] = []

    def step(self, steps: RankSteps) -> Answer | None:
        step = steps.lead
        # A GAN's second step begins where its first drew last, and so may the next iteration.
        if step.turn:
            return None
        before, self._previous = self._previous, step
        if before and is_fresh(before, step, self.first.lead):
            self._begin()
        if not before:
            return None
        state = _state(step)
        goes_on = step.draws and state == _state(before) and step.number == before.number + 1
        self._streak = [*self._streak, step.number] if goes_on else []
        if len(self._streak) == _TELLING_STEPS:
            detail = (
                f"{_TELLING_STEPS + 1} steps in a row begin with the same state of torch's RNG, "
                "and so draw the same numbers"
            )
            return self.fault(self._streak[0], detail, where=self._seeding_line())
        # Noise may be drawn before the forward pass, where only the next state shows it.
        if step.data and (step.draws or state != _state(before)):
            key = state, hash(tuple(sample for batch in step.data for sample in batch.samples))
            if key in self._first:
                self._repeats.append((step.number, self._first[key]))
            elif len(self._first) < _MOST_REMEMBERED:
                self._first[key] = step.number
        # Two rounds at least, since one may follow a trial run.
        if len(self._repeats) >= _TELLING_STEPS and len({at for _, at in self._repeats}) < len(
            self._repeats
        ):
            again, first = self._repeats[0]
            detail = (
                f"step {again} has the samples of step {first} and the same state of torch's RNG, "
                f"and so draws the same numbers for them. So do {len(self._repeats) - 1} more steps"
            )
            return self.fault(again, detail, where=self._seeding_line())
        return None

    def finish(self) -> Answer | None:
        return Lack(LIGHT) if self.is_light else None

    def _seeding_line(self) -> str | None:
        seeds = self.run.findings[Inspection.RESEEDING]
        return next((each["where"] for each in seeds), None) or self.loop_line()


def _state(step: Step) -> tuple[str, ...]:
    return tuple(step.rng.get(name, "") for name in TORCH_GLOBALS)
