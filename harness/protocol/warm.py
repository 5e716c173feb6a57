"""What the launcher, the fork servers and a run's processes tell each other about warm starts."""

import json
import os
import re
import resource
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

#: Where the processes that a run starts can ask to be forked.
ADDRESS = "TRAINING_HARNESS_FORKER"
#: For a fork that starts again cold: under which name to tell the launcher of its imports.
LEARNER = "TRAINING_HARNESS_LEARNER"

#: In place of a module, for the parts of those libraries that load lazily, before the first step.
#: `names` are then those parts, and `line` is a checksum of where their functions come from.
LAZY = "*"

#: A variable that was removed has None.
Variables = dict[str, str | None]

_LONGEST = 1 << 20
_MOST_FILES = 253


class Import(NamedTuple):
    """One import statement for an installed library, from the start of a program."""

    module: str
    #: What follows `from module import`.
    names: list[str]
    file: str
    line: int
    #: What the program has set, and added to `sys.path`, since the one before.
    variables: Variables
    paths: list[str]

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


def changes(before: dict[str, str], after: dict[str, str]) -> Variables:
    return {name: after.get(name) for name in before | after if before.get(name) != after.get(name)}


def apply(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def channel() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def send(line: socket.socket, message: object, files: Sequence[int] = ()) -> None:
    socket.send_fds(line, [json.dumps(message).encode()], files)


def receive(line: socket.socket) -> tuple[Any, list[int]]:
    """The message is None if the other end has gone."""
    try:
        text, files, _, _ = socket.recv_fds(line, _LONGEST, _MOST_FILES)
    except ConnectionError:
        return None, []
    for file in files:
        os.set_inheritable(file, False)
    return json.loads(text or "null"), files


def confinement() -> str:
    """What a process inherits from its parent, and a fork of another process would lack."""
    own = Path("/proc/self")
    lines = re.findall(r"(?m)^(?:Umask|Uid|Gid|Mems_allowed):.*", (own / "status").read_text())
    lines.append((own / "cgroup").read_text())
    spaces = [(own / "ns" / name).readlink() for name in ("mnt", "net", "pid", "user")]
    limits = [resource.getrlimit(n) for name, n in vars(resource).items() if "RLIMIT_" in name]
    return repr([lines, spaces, limits, sorted(os.sched_getaffinity(0)), os.nice(0)])
