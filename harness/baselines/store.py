"""A training's folder of baselines: one file for each environment, and one for its seeds."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from ..errors import NoVerdict, UsageError
from . import files
from .cost import Cost
from .early import Early
from .environment import Facts, label
from .metrics import Better
from .steps import Digests

T = TypeVar("T")

_SEEDS = "seeds.json"
_NAME = re.compile(r"\w[\w.+=@-]{0,99}")


@dataclass(frozen=True, kw_only=True)
class Baseline:
    #: The time, the commit and the command.
    origin: dict[str, str]
    environment: dict[str, str]
    seed: int
    #: The training's limit on its steps.
    limit: int | None
    #: Those that tell its quality, and were the same in a second run.
    metrics: dict[str, float]
    cost: Cost
    early: Early
    #: None if a second run had other bits.
    digests: Digests | None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "cost": asdict(self.cost),
            "early": self.early.to_json(),
            "digests": self.digests and self.digests.to_json(),
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Baseline":
        parts: dict[str, Any] = {
            "cost": Cost(**fields["cost"]),
            "early": Early.from_json(fields["early"]),
            "digests": fields["digests"] and Digests.from_json(fields["digests"]),
        }
        return cls(**fields | parts)


@dataclass(frozen=True, kw_only=True)
class Calibration:
    origin: dict[str, str]
    environment: dict[str, str]
    limit: int | None
    #: The values are those of this seed and the ones after it.
    first_seed: int
    better: dict[str, Better]
    values: dict[str, list[float]]

    @property
    def seeds(self) -> int:
        return len(next(iter(self.values.values())))


class Store:
    """Reads every file at once, so that a damaged one is found before any run or any write."""

    def __init__(self, root: Path, name: str) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise UsageError(
                f"{name!r} cannot name a baseline's folder. Use letters, digits, '-', '_' and '.'."
            )
        self.root, self.name, self.folder = root, name, root / name
        paths = sorted(self.folder.glob("[!.]*.json"))
        self.baselines = [_read(p, Baseline.from_json) for p in paths if p.name != _SEEDS]
        self.seeds_path = self.folder / _SEEDS
        self.calibration: Calibration | None = None
        if self.seeds_path in paths:
            self.calibration = _read(self.seeds_path, lambda fields: Calibration(**fields))

    @property
    def calibrated_trainings(self) -> int:
        """All that share the false-alarm rate."""
        return max(1, len(list(self.root.glob(f"*/{_SEEDS}"))))

    def path(self, environment: Facts) -> Path:
        return self.folder / f"{label(environment)}.json"

    def nearest(self, environment: Facts) -> Baseline:
        """This environment's own. Else the newest on such a device, which is the least stale."""

        def closeness(baseline: Baseline) -> tuple[bool, bool, bool, str]:
            facts = baseline.environment
            return (
                facts == environment,
                (facts["device"] == "cpu") == (environment["device"] == "cpu"),
                facts["ranks"] == environment["ranks"],
                baseline.origin["time"],
            )

        return max(self.baselines, key=closeness)

    def write(self, baseline: Baseline) -> None:
        files.write(self.path(baseline.environment), baseline.to_json())

    def write_calibration(self, calibration: Calibration) -> None:
        files.write(self.seeds_path, asdict(calibration))
        self.calibration = calibration


def _read(path: Path, build: Callable[[dict[str, Any]], T]) -> T:
    fields = files.read(path)
    try:
        return build(fields)
    except (KeyError, TypeError):
        raise NoVerdict(
            f"{path} is not what its name says. Only {_SEEDS} holds a calibration: rename the "
            "file, or delete it. It was left as it is"
        ) from None
