"""Reads a file or a folder as a log, telling the format by the content."""

import io
import itertools
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from ..errors import NoSteps, UsageError
from . import files, folders, names
from .formats import console, events, patterns, records, table
from .formats.text import displayed_lines, is_remark
from .log import Cut, Log, Unreadable, optional
from .sides import AppendedLog, Sides, TwoLogs
from .steps import distinct

#: Part of a character may follow it, and has digits in its spelling.
_LAST_NUMBER = re.compile(
    rf"(?<!\\x)(?<!\\x.)([-+]?[\d.,]*\d[.,]?(?:[eE][-+]?\d*)?)(?:{files.BYTE})*$"
)
_BAR = re.compile(rb"\d:? +\d+%(?:\|| \xe2\x94)")


def read_sides(a: Path, b: Path | None, pattern: re.Pattern[str] | None = None) -> Sides:
    """Read two logs, or without `b` one that a restart appended to. Raises UsageError."""
    if b is None:
        return AppendedLog(read_log(a, _labels([a])[0], pattern))
    first, second = _labels([a, b])
    return TwoLogs(read_log(a, first, pattern), read_log(b, second, pattern))


def _labels(paths: list[Path]) -> list[str]:
    """As little of each path as tells them apart."""
    whole = [Path(os.path.normpath(path.absolute())) for path in paths]
    if len({path.name for path in whole}) == len(whole):
        return [path.name for path in whole]
    if whole[0] == whole[1]:
        return [whole[0].name] * 2
    shared = os.path.commonpath([path.parent for path in whole])
    return [str(path.relative_to(shared)) for path in whole]


def read_log(path: Path, label: str, pattern: re.Pattern[str] | None = None) -> Log:
    parts = {}
    current = path
    try:
        for current in folders.logs_in(path):
            # A writer that was killed at once leaves an empty file beside the others.
            if current == path or current.stat().st_size:
                parts[current] = _parse(files.content(current), pattern) or _refuse(current)
    except Unreadable as problem:
        raise UsageError(f"{current} {problem}") from None
    except FileNotFoundError:
        raise UsageError(f"{current} does not exist. Check the path.") from None
    except OSError as error:
        raise UsageError(f"{current} cannot be read: {error.strerror}.") from None
    if not any(part.series for part in parts.values()):
        raise UsageError(f"{path} holds no values yet. Give a log with at least one step.")
    return replace(parts.get(path) or folders.as_one_log(path, parts), label=label)


def _refuse(path: Path) -> NoReturn:
    raise NoSteps(
        f"{path} has no step with a value. In a table or in JSON, name the column or key that "
        "counts the steps 'step'. Lines unlike 'step 10: loss 2.31' need --pattern."
    )


def _parse(data: bytes, pattern: re.Pattern[str] | None) -> Log | None:
    if log := events.read(data):
        return log
    data = files.as_utf8(data)
    cut = _cut_in(data)
    log = patterns.read(data, pattern) if pattern else _parse_structured(data)
    if not (log or pattern):
        # It may be hundreds of megabytes, so no name here keeps it once its lines are read.
        held = [data]
        del data
        log = console.read(held.pop())
    if log and log.has_lines and cut:
        _allow_for_cut(log, cut)
    return log


def _cut_in(data: bytes) -> Cut | None:
    if data.endswith(b"\n"):
        return None
    digits = _LAST_NUMBER.search(data[-60:].decode(errors=files.UNDECODABLE))
    return Cut(data.count(b"\n") + 1, digits[1] if digits else "")


def _parse_structured(data: bytes) -> Log | None:
    """A console's output may have a table or JSON in it. The part with more steps is the log."""
    # A heading over a progress bar looks like a table's.
    log = records.read(data) or (None if _BAR.search(data, 0, 1 << 16) else table.read(data))
    if log is None:
        return None
    printed = _printed_in(data, set(log.other_lines))
    if printed and _count_steps(printed) >= _count_steps(log):
        whole = console.read(data) or printed
        whole.notes.append(f"read as console text, though a part of it looks like {log.format}")
        return whole
    if printed:
        log.notes.append(
            f"the lines outside its {log.format} have {names.listed([*printed.series])}"
        )
        if printed.places:
            log.outside = printed
        else:
            own = {f"printed {name}": each for name, each in optional(printed.series).items()}
            log.series = names.table_of([*log.series.items(), *own.items()])
    return log


def _printed_in(data: bytes, numbers: set[int]) -> Log | None:
    lines = itertools.islice(io.BytesIO(data), max(numbers, default=0))
    chosen = ((number, line) for number, line in enumerate(lines, 1) if number in numbers)
    shown = (
        displayed_lines(line, number) for number, line in chosen if not is_remark(line.decode())
    )
    return console.read_lines(itertools.chain.from_iterable(shown))


def _count_steps(log: Log) -> int:
    return max((len(distinct(series.steps)) for series in log.series.values()), default=0)


def _allow_for_cut(log: Log, cut: Cut) -> None:
    log.cut = cut
    earlier = [each.steps[each.lines < cut.line][-1:] for each in log.series.values()]
    reached = max((int(steps[0]) for steps in earlier if len(steps)), default=0)
    # Where the step ends the line, what is left of 1234 may be 12.
    step = cut.number.rpartition(",")[2]
    if step.isdigit() and int(step) < reached:
        kept = {
            name: each[(each.lines < cut.line) | (each.steps != int(step))]
            for name, each in log.series.items()
        }
        log.series = {name: each for name, each in kept.items() if len(each)}
