"""Which series take part."""

import fnmatch
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import NothingChosen
from . import names
from .log import Log


class Selection(NamedTuple):
    chosen: list[str]
    #: Each series that is not compared, and why.
    set_aside: dict[str, str]
    #: Patterns to ignore that no series has.
    idle: list[str]


def select(logs: Sequence[Log], only: Sequence[str], ignore: Sequence[str]) -> Selection:
    known = dict.fromkeys(name for log in logs for name in log.series)
    unread = {name: why for log in logs for name, why in log.unread.items() if name not in known}
    for pattern in only:
        if not any(_matches(name, [pattern]) for name in known):
            raise NothingChosen(
                f"--only {pattern!r} matches no series. There are: {names.listed([*known], 12)}."
            )
    chosen, set_aside = [], {}
    asked_for = {names.key(pattern) for pattern in only}
    for name in known:
        if _matches(name, ignore):
            set_aside[name] = "--ignore"
        elif only and not _matches(name, only):
            set_aside[name] = "not in --only"
        elif names.key(name) not in asked_for and (why := names.why_set_aside(name, known)):
            set_aside[name] = why
        else:
            chosen.append(name)
    idle = [each for each in ignore if not any(_matches(name, [each]) for name in known | unread)]
    return Selection(chosen, set_aside | unread, idle)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(
        names.key(name) == names.key(pattern)
        or fnmatch.fnmatchcase(name.casefold(), pattern.casefold())
        for pattern in patterns
    )
