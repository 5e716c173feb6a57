"""Finds the records in JSON that is not one a line, as in trainer_state.json."""

import json
import re
from typing import Any

from .. import names
from ..log import Unreadable
from . import console
from .text import is_remark

OPENING = re.compile(r'(?m)(?:^|\A\s*+)(?=\{\s*+"|\[\s*+\{)')
#: It takes integers of any length, without Python's limit on their digits.
DECODER = json.JSONDecoder(parse_int=float)
_MOST_TITLE_LINES = 20


def records(text: str) -> list[Any]:
    """None are found in JSON Lines, nor in console text that merely prints its settings."""
    documents: list[Any] = []
    around, end = [], 0
    while found := OPENING.search(text, end):
        start = found.end()
        around += _prose(text[end:start])
        try:
            document, end = DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            is_a_line = re.match(r'\{ *"', text[start : start + 9])
            if is_a_line or (around and '"log_history"' not in text):
                return []
            problem = f"is not valid JSON at line {error.lineno} ({error.msg})"
            raise Unreadable(f"{problem}. Is it cut off?") from None
        if text.find("\n", start, end) < 0 and (documents or OPENING.search(text, end)):
            return []
        documents.append(document)
    around += _prose(text[end:])
    if len(around) > _MOST_TITLE_LINES or console.read("\n".join(around).encode()):
        if any(isinstance(each, dict) and "log_history" in each for each in documents):
            raise Unreadable(f"has {around[0]!r:.40} outside its JSON. Delete that text.")
        return []
    return [record for document in documents for record in _records_of(document)]


def _prose(text: str) -> list[str]:
    return [line for line in text.split("\n") if not is_remark(line)]


def _records_of(document: list[Any] | dict[str, Any]) -> list[Any]:
    if isinstance(document, list):
        return document
    lists = {name: each for name, each in document.items() if isinstance(each, list) and each}
    if counter := names.first_named(names.COUNTER_NAMES, lists):
        if uneven := [name for name in lists if len(lists[name]) != len(lists[counter])]:
            raise Unreadable(f"has not one {uneven[0]!r} for each {counter!r}. Log them together.")
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if "log_history" in document:
        return lists.get("log_history", [{}])
    tables = [each for each in lists.values() if isinstance(each[0], dict)]
    return [record for table in tables for record in table] or _by_key(document) or [document]


def _by_key(document: dict[str, Any]) -> list[Any]:
    """Values under their steps, as in {"loss": {"1": 2.3}} or {"1": {"loss": 2.3}}."""
    found: dict[int, dict[str, Any]] = {}

    def walk(value: Any, path: tuple[str, ...], step: int | None) -> None:
        if isinstance(value, dict):
            is_keyed = step is None and all(re.fullmatch(r"\d{1,15}", key) for key in value)
            for key, each in value.items():
                walk(each, path if is_keyed else (*path, key), int(key) if is_keyed else step)
        elif step is not None:
            name = "/".join(each for each in path if each != "values") or "value"
            found.setdefault(step, {"_step": step})[name] = value

    if not names.first_named(
        names.COUNTER_NAMES, [n for n in document if not isinstance(document[n], dict)]
    ):
        walk(document, (), None)
    return [found[step] for step in sorted(found)]
