"""Brings results from a device to the host: late, and all that are waiting at once."""

import ctypes
import threading
from collections.abc import Callable

import torch

#: Bytes, or the means to fetch them from a device.
Packed = bytes | Callable[[], bytes]


class Result:
    """Call it for the bytes of an int64 tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor: torch.Tensor | None = tensor.reshape(-1)
        self.data = b""
        with _lock:
            _waiting.append(self)
        # Steps that are never finished would pile them up.
        if len(_waiting) > _MOST_WAITING:
            _fetch_all()

    def __call__(self) -> bytes:
        if self.tensor is not None:
            _fetch_all()
        return self.data


_MOST_WAITING = 4096
_waiting: list[Result] = []
_lock = threading.Lock()


def is_on_host(tensor: torch.Tensor) -> bool:
    return not tensor.is_cuda


def to_host(tensor: torch.Tensor) -> bytes:
    return host_bytes(tensor.cpu())


def host_bytes(host: torch.Tensor) -> bytes:
    if host.nbytes and not host.data_ptr():
        raise TypeError(f"a {type(host).__name__} keeps its data where it cannot be read")
    return ctypes.string_at(host.data_ptr(), host.nbytes)


def _fetch_all() -> None:
    with _lock:
        by_device: dict[torch.device, list[tuple[Result, torch.Tensor]]] = {}
        for result in _waiting:
            if result.tensor is not None:
                by_device.setdefault(result.tensor.device, []).append((result, result.tensor))
        _waiting.clear()
        for pairs in by_device.values():
            data, done = to_host(torch.cat([tensor for _, tensor in pairs])), 0
            for result, tensor in pairs:
                result.data, result.tensor = data[done : done + tensor.nbytes], None
                done += tensor.nbytes
