"""Hands a Python process of a run over to a fork, and stands in for it until that ends."""

import contextlib
import os
import signal
import socket
import sys

from ...protocol import warm

_UNCATCHABLE = (signal.SIGKILL, signal.SIGSTOP)


def hand_over() -> None:
    """Returns only if this process has to run its script by itself."""
    files = [fd for fd in map(int, os.listdir("/proc/self/fd")) if os.path.exists(f"/dev/fd/{fd}")]
    signals = signal.valid_signals().difference(_UNCATCHABLE)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        try:
            request = {
                "words": [sys.executable, *sys.orig_argv[1:]],
                "environment": dict(os.environ),
                "cwd": os.getcwd(),
                "files": files,
                "blocked": list(mask),
                "ignored": [each for each in signals if signal.getsignal(each) == signal.SIG_IGN],
                "pid": os.getpid(),
                "parent": os.getppid(),
                "confinement": warm.confinement(),
            }
            line.connect(f"\0{os.environ[warm.ADDRESS]}")
            warm.send(line, request, files)
            fork = int(line.recv(64))
        except (OSError, ValueError):
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return

        def pass_on(number: int, _: object) -> None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(fork, number)

        for number in signals:
            signal.signal(number, pass_on)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        status = int(line.recv(64) or -signal.SIGKILL)
    if status < 0:
        if -status not in _UNCATCHABLE:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)
