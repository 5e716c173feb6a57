"""Lines that the user's regular expression describes."""

import re

from ...errors import UsageError
from ..log import NO_EPOCH, Collector, Log, Unreadable, is_step
from . import console
from .text import displayed_lines

_EXAMPLE = r"'T(?P<step>\d+) L=(?P<loss>\S+)'"


def compiled(pattern: str) -> re.Pattern[str]:
    try:
        expression = re.compile(pattern)
    except (re.error, OverflowError, TypeError) as error:
        raise UsageError(f"--pattern is no regular expression: {error}. Try {_EXAMPLE}.") from None
    if "step" not in expression.groupindex:
        raise UsageError(f"--pattern needs a group named step, as in {_EXAMPLE}.")
    return expression


def read(data: bytes, pattern: re.Pattern[str]) -> Log:
    if set(pattern.groupindex) <= {"step", "epoch"}:
        log = _steps_only(data, pattern)
    else:
        log = Log(format="--pattern", series=_groups(data, pattern).series())
    if not log or not log.series:
        raise Unreadable("has no line in which --pattern finds a step and a value. Check it.")
    return log


def _steps_only(data: bytes, pattern: re.Pattern[str]) -> Log | None:
    """The pattern finds the step, and the rest of the line is read as console text."""

    def reworded(match: re.Match[str]) -> str:
        counters = "".join(f"{name} {n}, " for name, n in match.groupdict().items() if n)
        return f"{counters}{match.string[: match.start()]}, {match.string[match.end() :]}"

    matches = ((number, pattern.search(line)) for number, line in displayed_lines(data))
    return console.read_lines((number, reworded(match)) for number, match in matches if match)


def _groups(data: bytes, pattern: re.Pattern[str]) -> Collector:
    collector = Collector()
    last = data.count(b"\n") + 1
    for number, line in displayed_lines(data):
        step, epoch = None, float(NO_EPOCH)
        for match in pattern.finditer(line):
            groups = {name: found for name, found in match.groupdict().items() if found}
            if "name" in groups and "value" in groups:
                named = {groups.pop("name").strip(): groups.pop("value")}
                groups |= named
            try:
                values = {name: _number(name, found, number) for name, found in groups.items()}
            except Unreadable:
                if number == last:
                    break  # It has no line end, so it was cut off.
                raise
            step, epoch = values.pop("step", step), values.pop("epoch", epoch)
            for name, value in values.items():
                if step is not None:
                    collector.add(name, step, value, number, epoch)
    return collector


def _number(group: str, text: str, line: int) -> float:
    counts = group in ("step", "epoch")
    try:
        number = float(text)
        if not counts or is_step(number):
            return number
    except ValueError:
        pass
    raise Unreadable(
        f"has {text!r:.40} for the group {group!r} in line {line}. "
        f"Make --pattern match only a {'whole ' * counts}number there."
    )
