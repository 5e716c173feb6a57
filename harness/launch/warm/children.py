"""Takes the requests of the Python processes that a run starts, such as its ranks."""

import contextlib
import os
import socket
import struct
import threading
from collections.abc import Callable
from typing import Any

from ...protocol import warm

_CREDENTIALS = struct.Struct("3i")

#: Gets a request and its files, the first of which is the line to the process.
Fulfil = Callable[[dict[str, Any], list[int]], None]


class Listener:
    """A process goes on by itself if its line is closed with no answer."""

    def __init__(self, fulfil: Fulfil) -> None:
        self.address = f"training-harness-{os.urandom(8).hex()}"
        self._fulfil = fulfil
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.bind(f"\0{self.address}")
        self._socket.listen(64)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self._socket, contextlib.suppress(OSError):
            while line := self._socket.accept()[0]:
                # Each may have to wait for a server of its own.
                threading.Thread(target=self._answer, args=[line], daemon=True).start()

    def _answer(self, line: socket.socket) -> None:
        with line, contextlib.ExitStack() as stack, contextlib.suppress(OSError, ValueError):
            peer = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            # Every user of the machine can connect to an address of this kind.
            if _CREDENTIALS.unpack(peer)[1] == os.getuid():
                request, files = warm.receive(line)
                for file in files:
                    stack.callback(os.close, file)
                if request:
                    self._fulfil(request, [line.fileno(), *files])
