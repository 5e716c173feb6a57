"""How baselines are checked, as a caller or a pytest session has set it."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..arguments import is_number
from ..errors import UsageError

if TYPE_CHECKING:
    from ..verdict import Verdict

FEWEST_SEEDS = 5
FOLDER = Path("baselines")
HISTORY = Path(".harness", "history.jsonl")


@dataclass(frozen=True, kw_only=True)
class Options:
    folder: Path = FOLDER
    history: Path = HISTORY
    update: bool = False
    calibrate: int | None = None
    false_alarm_rate: float = 1e-3
    max_slowdown: float | None = None
    max_memory_growth: float | None = None
    #: Is given each verdict, for the session's summary.
    listener: "Callable[[Verdict], None]" = lambda verdict: None

    def __post_init__(self) -> None:
        if type(self.update) is not bool:
            raise UsageError(f"update must be True or False, not {self.update!r}.")
        seeds = self.calibrate
        if seeds is not None and (type(seeds) is not int or seeds < FEWEST_SEEDS):
            raise UsageError(
                f"Calibrate with {FEWEST_SEEDS} seeds or more, not {seeds!r}. 20 is a good number."
            )
        if not (is_number(self.false_alarm_rate) and 1e-9 <= self.false_alarm_rate <= 0.1):
            raise UsageError(
                "The false-alarm rate must lie between 1e-9 and 0.1, as 0.001 does for 1 in "
                f"1,000 nights. {self.false_alarm_rate!r} does not."
            )
        for factor in (self.max_slowdown, self.max_memory_growth):
            if factor is not None and not (is_number(factor) and factor > 1):
                raise UsageError(
                    "A limit on time or memory is a factor above 1, such as 1.5 for half as much "
                    f"again, not {factor!r}."
                )

    @property
    def stores(self) -> bool:
        return bool(self.update or self.calibrate)

    def overridden(self, **given: Any) -> "Options":
        """With those of `given` that are not None."""
        for name in ("folder", "history"):
            if (path := given.get(name)) is not None:
                if not isinstance(path, str | os.PathLike):
                    raise UsageError(f"{name} must be a path, not {path!r}.")
                given[name] = Path(path).expanduser()
        return replace(self, **{name: value for name, value in given.items() if value is not None})


_current = Options()


def current() -> Options:
    return _current


@contextlib.contextmanager
def use(options: Options) -> Iterator[None]:
    global _current
    previous, _current = _current, options
    try:
        yield
    finally:
        _current = previous
