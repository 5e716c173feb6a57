"""One pass over a training, for a picture: its numbers at every step, its tensors at some."""

from collections import defaultdict
from collections.abc import Container

from ..picture import Curve
from ..trace.events import INTERRUPT, METRICS, SAVE
from ..trace.light import LightStep, Watch, thinned
from ..trace.records import Step
from .align import Group, Row, rows

LOSS, RATE = "loss", "learning rate"
_NO_WEIGHTS = Watch((), ())


class Course:
    def __init__(self, group: Group, wanted: Container[int]) -> None:
        self.group = group
        #: The step and turn of every optimizer call, and the calls of the `wanted` steps.
        self.positions: list[tuple[int, int]] = []
        self.kept: dict[tuple[int, int], Row] = {}
        self.saves: list[int] = []
        self.crashes: list[int] = []
        self._series: dict[str, dict[int, float]] = defaultdict(dict)
        self._metrics: dict[str, dict[int, float]] = defaultdict(dict)
        for row in rows(group):
            self._note_step(row)
            if row[0].number in wanted:
                self.kept[row[0].position] = row
        if any(training.is_light for training in group):
            self._note_every_step()
        self._note_events()

    @property
    def series(self) -> dict[str, Curve]:
        """The loss and the learning rate of each optimizer."""
        return _curves(self._series)

    @property
    def metrics(self) -> dict[str, Curve]:
        return _curves(self._metrics)

    def _note_step(self, row: Row) -> None:
        step = row[0]
        self.positions.append(step.position)
        suffix = _suffix(step.turn)
        if step.losses:
            self._series[LOSS + suffix][step.number] = sum(map(_loss, row)) / len(row)
        if isinstance(rate := step.settings.get("lr"), int | float):
            self._series[RATE + suffix][step.number] = rate

    def _note_every_step(self) -> None:
        """In place of the series of the full steps alone."""
        self._series.clear()
        for row in zip(*(training.every_step() for training in self.group), strict=False):
            steps = [s if isinstance(s, LightStep) else thinned(s, _NO_WEIGHTS) for s in row]
            step, suffix = steps[0], _suffix(row[0].turn)
            if step.passes:
                losses = [each.loss / (each.scale or 1) for each in steps]
                self._series[LOSS + suffix][step.number] = sum(losses) / len(losses)
            self._series[RATE + suffix][step.number] = step.rate

    def _note_events(self) -> None:
        for event in self.group[0].events():
            if SAVE.matches(event) and event.details["holds_weights"]:
                self.saves.append(event.details["holds_step"])
            elif INTERRUPT.matches(event):
                self.crashes.append(event.step)
            elif METRICS.matches(event) and event.step >= self.group[0].first_step:
                for name, value in event.details["values"].items():
                    self._metrics[f"{name}, as reported"][event.step] = value


def _suffix(turn: int) -> str:
    return f" of optimizer {turn + 1}" if turn else ""


def _loss(step: Step) -> float:
    """The sum of its backward passes, so that other splits of a batch give the same."""
    return sum(step.losses) / float(step.settings.get("GradScaler.scale") or 1)


def _curves(series: dict[str, dict[int, float]]) -> dict[str, Curve]:
    return {name: Curve(list(points), list(points.values())) for name, points in series.items()}
