"""Series from JSON records, be they a line each or part of a document."""

import contextlib
import functools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .. import names
from ..files import UNDECODABLE
from ..log import (
    BLANK,
    NO_EPOCH,
    TEXT,
    Collector,
    Cut,
    Log,
    Unreadable,
    is_step,
    merged,
    with_epoch_series,
)
from . import documents
from .text import TORN, numbered_lines

_OPENS_RECORD = re.compile(r'\s*\{\s*"')
_DECORATED = re.compile(r"(?:tensor|np\.float\d+)\(([^,)]*+).*\)|(.*)%")


def read(data: bytes) -> Log | None:
    opening = data[:65536].decode(errors=UNDECODABLE)
    head = [line for line in opening.split("\n")[:100] if line.strip()]
    try:
        if documents.OPENING.search(opening) and (
            listed := documents.records(_as_json(data.decode()))
        ):
            log = Log(format="JSON", series={}, has_lines=False)
            return _collect(enumerate(listed, 1), log)
        if 2 * sum(bool(_OPENS_RECORD.match(line)) for line in head) >= len(head) > 0:
            log = Log(format="JSON Lines", series={})
            return _collect(_lines(data, log), log)
    except RecursionError:
        raise Unreadable("is JSON that is nested too deeply for a log.") from None
    return None


def _as_json(text: str) -> str:
    """JSON has no escape \\x, so the backslash of an undecodable byte needs one of its own."""
    if "\\x" not in text:
        return text
    return "\\\\".join(part.replace("\\x", "\\\\x") for part in text.split("\\\\"))


def _lines(data: bytes, log: Log) -> Iterator[tuple[int, Any]]:
    last = data.rstrip().count(b"\n") + 1
    is_alone = last == data.count(b"\n", 0, data.find(b"{")) + 1
    for number, line in numbered_lines(data, _as_json):
        # Python prints the keys of a dictionary in single quotes.
        if not line.lstrip().startswith("{") or line.lstrip().startswith("{'"):
            log.other_lines += [number] if line else []
            continue
        try:
            yield number, documents.DECODER.decode(line)
        except json.JSONDecodeError as error:
            if is_alone:
                problem = f"is not valid JSON at line {number} ({error.msg}). Is it cut off?"
                raise Unreadable(problem) from None
            if line.count(line.lstrip().partition(":")[0]) > 1:
                log.notes.append(TORN.format(number))
            elif number == last and not (line.rstrip().endswith("}") and data.endswith(b"\n")):
                log.cut = Cut(number, "")
            else:
                problem = f"is not valid JSON at line {number} ({error.msg}). Mend or delete it."
                raise Unreadable(problem) from None


class _Layout(NamedTuple):
    step: str | None
    epoch: str | None
    groups: tuple[str, ...]
    tag: str | None
    values: tuple[str, ...]


@functools.lru_cache(maxsize=1024)
def _layout(fields: tuple[str, ...]) -> _Layout:
    step = names.first_named(names.STEP_NAMES, fields)
    if step is None:
        nested = {field.rpartition("/")[2]: field for field in fields}
        step = nested.get(names.first_named(names.STEP_NAMES, nested) or "/")
    epoch = names.first_named(names.EPOCH_NAMES, fields)
    groups, tag = names.qualifiers(fields)
    taken = {step or epoch, *groups, tag}
    return _Layout(step, epoch, groups, tag, tuple(name for name in fields if name not in taken))


def _collect(records: Iterable[tuple[int, Any]], log: Log) -> Log | None:
    by_step, by_epoch, others, opening = (Collector() for _ in range(4))
    latest = None
    for line, record in records:
        fields = names.table_of([*_flat(record, "")]) if isinstance(record, dict) else {}
        for name in [name for name, value in fields.items() if value is None or value == ""]:
            del fields[name]
            if names.is_measure(name):
                log.unread[name] = BLANK
        layout = _layout(tuple(fields))
        step, epoch = _whole(fields, layout.step), _whole(fields, layout.epoch)
        if layout.step and step is None:
            place = f"{'line' if log.has_lines else 'record'} {line}"
            problem = f"has {fields[layout.step]!r:.40} for {layout.step!r} in {place}"
            raise Unreadable(f"{problem}. A step is a whole number.")
        if step is not None:
            latest = step, NO_EPOCH if epoch is None else epoch
        prefix = "".join(names.qualifier(group, fields[group]) for group in layout.groups)
        for field in layout.values:
            name = prefix + (
                str(fields[layout.tag]) if layout.tag and names.key(field) == "value" else field
            )
            if (value := _number(fields[field])) is None:
                log.unread[name] = TEXT
            elif step is None and epoch is not None:
                by_epoch.add(name, epoch, value, line)
            elif latest and (step is not None or names.suggests(names.METRIC, name)):
                by_step.add(name, latest[0], value, line, latest[1])
            # Other records without a step may hold settings, which each restart writes again.
            elif latest:
                others.add(name, latest[0], value, line, latest[1])
            elif names.suggests(names.METRIC, name):
                opening.add(name, 0, value, line)
            else:
                log.unread[name] = "no step"
    log.opening = opening.series(is_optional=True)
    stepped = merged(by_step.series(), others.series(is_optional=True))
    log.series = with_epoch_series(stepped, by_epoch.series())
    return log if log.series else None


def _flat(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, list):
            value = {str(index): each for index, each in enumerate(value)}
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value


def _number(value: float | str) -> float | None:
    with contextlib.suppress(ValueError):
        return float(value)
    found = _DECORATED.fullmatch(str(value))
    with contextlib.suppress(ValueError):
        return float(found[1] or found[2] or "") if found else None
    return None


def _whole(fields: dict[str, Any], name: str | None) -> float | None:
    number = None if name is None else _number(fields[name])
    return number if number is not None and is_step(number) else None
