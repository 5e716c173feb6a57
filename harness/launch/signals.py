"""Hands a scheduler's signals to a training that is no check's own, so that it can save first."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

_HANDED_ON = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


@contextlib.contextmanager
def handed_to(pid: int) -> Iterator[None]:
    """Only the main thread can catch signals, and in another this does nothing."""

    def hand_on(number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    is_main = threading.current_thread() is threading.main_thread()
    before = {name: signal.signal(name, hand_on) for name in _HANDED_ON if is_main}
    try:
        yield
    finally:
        for name, handler in before.items():
            signal.signal(name, signal.SIG_DFL if handler is None else handler)
