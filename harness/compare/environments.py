"""What differs between the machines, libraries and commands of two runs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ..trace.reader import Trace

# New in each process, unless PYTHONHASHSEED is set, which is listed.
_UNLISTED = ("hash",)
#: What `{dir}` became, wherever the recording was before it was moved.
_OWN_FOLDER = re.compile(r"(?<![^=\s])/[^=]*?/dir(?![^/\s])")


def environment_differences(a: Trace, b: Trace) -> dict[str, tuple[str, str]]:
    ours, theirs = _facts(a), _facts(b)
    pairs = {name: (ours.get(name, "none"), theirs.get(name, "none")) for name in ours | theirs}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _facts(trace: Trace) -> dict[str, str]:
    """Each with all the values that the ranks have."""
    values = defaultdict(set)
    for training in trace.trainings:
        own = {"python": training.process.get("python"), "ranks": training.ranks}
        for name, value in _flat(own | training.environment):
            values[name].add(str(value))
    facts = {name: " and ".join(sorted(found)) for name, found in values.items()}
    command = " ".join(_OWN_FOLDER.sub("{dir}", word) for word in trace.manifest.command)
    return facts | {"platform": trace.manifest.platform, "command": command}


def _flat(facts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in facts.items():
        if isinstance(value, dict):
            yield from _flat(value, "" if name in ("versions", "variables") else f"{prefix}{name} ")
        elif name not in _UNLISTED:
            yield prefix + name, value
