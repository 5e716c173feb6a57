"""The result of a check, as plain data. Every front end only renders it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from .report.listening import announce

if TYPE_CHECKING:
    from .launch.run import Run
    from .picture import Picture


@dataclass(frozen=True, kw_only=True)
class Difference:
    """One place at which two trainings differ."""

    step: int
    #: A table of the step, such as "gradients", or "data", "loss", "settings", "length"…
    aspect: str
    #: The first tensor, setting or generator that differs.
    name: str = ""
    detail: str
    #: How many differ in all.
    count: int = 1
    #: The estimated relative distance of that tensor's two values.
    distance: float | None = None
    #: Which trial and rank, if the run has several.
    training: str = ""


@dataclass(frozen=True, kw_only=True)
class Cause:
    id: str
    detail: str
    fix: str
    #: The user's own line, as "train.py:41".
    where: str | None = None
    #: A replay with this cause removed showed that it matters.
    confirmed: bool = False


@dataclass(frozen=True, kw_only=True, repr=False)
class Verdict:
    check: str
    verdict: Literal["pass", "fail", "inconclusive"]
    summary: str
    #: The first step after which the trained parameters differ.
    first_step: int | None = None
    steps_compared: int = 0
    difference: Difference | None = None
    causes: tuple[Cause, ...] = ()
    #: With rounding allowed: the tolerance over the distance, where that is smallest.
    margin: float | None = None
    #: Reported metrics that differ. They may hold timings, so they never decide.
    differing_metrics: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    #: What only this kind of check finds, fit for JSON. docs/reference.md lists the keys.
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)
    #: Builds what a page draws, which can take seconds. Neither public nor part of the JSON.
    picture: "Callable[[], Picture] | None" = field(default=None, compare=False)
    #: The two runs that were compared, for a look at their files. Not part of the JSON.
    runs: "tuple[Run, ...]" = field(default=(), compare=False)

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def require(self) -> "Verdict":
        """Raise an AssertionError that explains the verdict, unless it is a pass."""
        __tracebackhide__ = True
        if not self:
            raise AssertionError(str(self))
        return self

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = _finite(asdict(replace(self, runs=(), picture=None)))
        del fields["runs"], fields["picture"]
        return fields

    def __bool__(self) -> bool:
        # Or `assert check_rerun(training)` could never fail.
        # A test that looks at a verdict which another one made gets it into its report, too.
        announce(self)
        return self.passed

    def __repr__(self) -> str:
        from .report.text import render

        return render(self)


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
