"""Loads a program's libraries once, and forks a process from itself for each request.

Its standard input is a socket, on which it answers each message of the launcher.
"""

import atexit
import contextlib
import os
import select
import signal
import socket
import sys

from ...protocol import warm
from . import ending, interpreter, loading

#: For each fork, the line to whoever waits for it. It dies when that is closed.
_forks: dict[int, socket.socket] = {}


def main() -> None:
    """Returns in a fork only, once its script is done, so that Python exits as usual."""
    control = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)
    del sys.path[0]
    # Before the libraries register their handlers, so that it comes after them.
    atexit.register(ending.leave_libraries)
    while True:
        _attend_until_readable(control)
        request, files = warm.receive(control)
        if request is None:
            _end()
        elif not files:
            # If this cannot be sent the server ends, and the run starts cold.
            warm.send(control, loading.load(request))
        elif fork := os.fork():
            if "words" in request:
                _forks[fork] = socket.socket(fileno=files.pop(0))
                _answer(_forks[fork], fork)
            for file in files:
                os.close(file)
            _answer(control, fork)
        else:
            for line in (control, *_forks.values()):
                line.close()
            _forks.clear()
            os.setsid()
            control = socket.socket(fileno=files.pop(0))
            # Without a command it is a further server, which goes on from what this one has.
            if "words" in request:
                control.close()
                interpreter.become(request, files)
                return


def _answer(line: socket.socket, message: object) -> None:
    with contextlib.suppress(OSError):
        warm.send(line, message)


def _attend_until_readable(control: socket.socket) -> None:
    ready: list[socket.socket] = []
    while control not in ready:
        ready = select.select([control, *_forks.values()], [], [], 0.005 if _forks else None)[0]
        # Nothing is sent on a fork's line, so readable means closed.
        for fork in (fork for fork, line in _forks.items() if line in ready):
            os.kill(fork, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if line := _forks.pop(ended[0], None):
                    _answer(line, os.waitstatus_to_exitcode(ended[1]))
                    line.close()


def _end() -> None:
    for fork in _forks:
        with contextlib.suppress(OSError):
            os.killpg(fork, signal.SIGKILL)
    os._exit(0)
