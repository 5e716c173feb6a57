"""How much of two runs was compared if one is a light recording, and the words for that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..verdict import Difference
from ..wording import counted


@dataclass
class Coverage:
    #: After how many steps all weights were compared, and at how many the whole state.
    with_weights: int = 0
    in_full: int = 0
    #: The most steps in a row at which the whole state was not, and how many such end the runs.
    longest_gap: int = 0
    open_end: int = 0
    #: The earliest step in which the difference may have begun.
    earliest: int | None = None
    #: The difference came about where no full step shows how, or where only rank 0 has one.
    is_between_full_steps: bool = False
    lacks_ranks: bool = False
    #: What else differs in the light steps since the weights last agreed.
    clues: list[Difference] = field(default_factory=list)
    #: What has come to differ by the next full step or the end, if both runs have one.
    later: list[Difference] | None = None
    #: Whether the model draws random numbers, as dropout does.
    draws: bool = False

    @classmethod
    def of_full(cls, steps: int) -> "Coverage":
        return cls(with_weights=steps, in_full=steps)

    def span(self, difference: Difference) -> tuple[int, int]:
        return min(self.earliest or difference.step, difference.step), difference.step

    def summary(self, steps: int, difference: Difference | None, file: str | None) -> str:
        if difference and not file:
            first, last = self.span(difference)
            if first < last:
                return f"differs from a step between {first} and {last}"
            return f"differs from step {last}"
        seen = f"no difference in {counted(steps, 'step')}, {self.in_full:,} of them seen in full"
        return f"{seen}, but {file} differs" if file else seen

    def notes(self, difference: Difference | None) -> list[str]:
        if difference:
            first, last = self.span(difference)
            advice = f"record both runs without --light from a checkpoint before step {first}"
            return [f"for the exact step, {advice}"] if first < last else []
        steps, apart = counted(self.with_weights, "step"), self.longest_gap + 1
        found = [
            f"a light recording: all weights were compared after {steps}, and the rest of the "
            f"state up to {apart:,} steps apart. A difference in gradients, buffers or optimizer "
            "state that passes in between does not show"
        ]
        if self.open_end:
            found.append(
                f"the whole state was not compared in the last {counted(self.open_end, 'step')}"
            )
        return found + [
            f"at step {clue.step} {clue.detail}, and not all weights were compared after that"
            for clue in self.clues[:1]
        ]

    def to_json(self, difference: Difference | None) -> dict[str, Any]:
        if difference:
            return {"range": list(self.span(difference))}
        names = ("with_weights", "in_full", "longest_gap", "open_end")
        return {name: getattr(self, name) for name in names}


def total(parts: Sequence[Coverage]) -> Coverage:
    """Of trainings that agree."""
    return Coverage(
        with_weights=sum(part.with_weights for part in parts),
        in_full=sum(part.in_full for part in parts),
        longest_gap=max(part.longest_gap for part in parts),
        open_end=max(part.open_end for part in parts),
        clues=[clue for part in parts for clue in part.clues],
    )
