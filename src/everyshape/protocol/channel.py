"""The connection between two processes, which carries pickles of everyshape's own classes and nothing else."""

from __future__ import annotations

import io
import pickle
import socket
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from everyshape.protocol.tensor import Tensor

_LENGTH = struct.Struct("<Q")
# A tensor that is larger follows the pickle as it lies in memory, which spares two copies.
_SMALL_BYTES = 1 << 16


class Channel:
    """One end of a socket. Give the socket a timeout, and `on_wait` is called each time that passes."""

    def __init__(self, connection: socket.socket, on_wait: Callable[[], None] = lambda: None) -> None:
        self.socket = connection
        self._on_wait = on_wait

    def send(self, message: object) -> None:
        """Raises TypeError, having sent nothing, where the message holds an object of a foreign class."""
        large: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes > _SMALL_BYTES:
                large.append(buffer.raw())
                return False
            return True

        body = io.BytesIO()
        _Pickler(body, protocol=5, buffer_callback=stays_inside).dump(message)
        lengths = [len(large), body.tell(), *map(len, large)]
        self._write(b"".join([*map(_LENGTH.pack, lengths), body.getbuffer()]))
        for part in large:
            self._write(part)

    def receive(self) -> Any:
        """Raises EOFError where the other end has closed."""
        count, length = (size for (size,) in _LENGTH.iter_unpack(self.read(2 * _LENGTH.size)))
        lengths = [size for (size,) in _LENGTH.iter_unpack(self.read(count * _LENGTH.size))]
        body = io.BytesIO(self.read(length))
        return _Unpickler(body, buffers=[self.read(size) for size in lengths]).load()

    def read(self, size: int) -> bytearray:
        data = bytearray(size)
        unread = memoryview(data)
        while len(unread):
            try:
                count = self.socket.recv_into(unread)
            except socket.timeout:
                self._on_wait()
                continue
            if not count:
                raise EOFError
            unread = unread[count:]
        return data

    def _write(self, data: bytes | memoryview) -> None:
        unsent = memoryview(data)
        while len(unsent):
            try:
                unsent = unsent[self.socket.send(unsent) :]
            except socket.timeout:
                self._on_wait()


def dumps(message: object) -> bytes:
    """A message as bytes, for a process that leaves it in a file."""
    body = io.BytesIO()
    _Pickler(body, protocol=5).dump(message)
    return body.getvalue()


def loads(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


def _may_cross(module: str, name: str) -> bool:
    """A class of torch's or numpy's would make the host import torch, or not load under another numpy."""
    return "." not in name and (module.startswith("everyshape.") or (module, name) == ("builtins", "complex"))


def _restore_tensor(dtype: str, storage: str, shape: tuple[int, ...], data: Any) -> Tensor:
    return Tensor(dtype, np.ndarray(shape, storage, data))


class _Pickler(pickle.Pickler):
    """A pickler that sends tensors as bytes, and refuses foreign classes."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Tensor:
            array = value.array
            data = pickle.PickleBuffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            return _restore_tensor, (value.dtype, array.dtype.str, array.shape, data)
        named = value if hasattr(value, "__qualname__") else type(value)
        if not _may_cross(named.__module__, named.__qualname__):
            raise TypeError(f"cannot send {value!r} between processes")
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    """An unpickler that imports no foreign class."""

    def find_class(self, module: str, name: str) -> Any:
        if not _may_cross(module, name):
            raise pickle.UnpicklingError(f"{module}.{name} may not cross between processes")
        return super().find_class(module, name)
