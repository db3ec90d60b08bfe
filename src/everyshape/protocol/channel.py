"""The connection between two processes, which carries pickles of everyshape's own classes and nothing else."""

from __future__ import annotations

import io
import itertools
import mmap
import os
import pickle
import socket
import struct
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from everyshape import posix
from everyshape.protocol.tensor import Tensor

_LENGTH = struct.Struct("<Q")
# A tensor that is larger follows the pickle as it lies in memory, which spares two copies.
_SMALL_BYTES = 1 << 16
# From here on, those of one message lie in shared memory, which the receiver maps and does not copy.
_SHARED_BYTES = 1 << 22
# Each starts on a cache line there, as numpy's and torch's own arrays do.
_ALIGNMENT = 64

_Done = TypeVar("_Done")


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
        if not self._is_shared(lengths[2:]):
            for part in large:
                self._write(part)
            return
        with os.fdopen(os.memfd_create("tensors"), "wb") as memory:
            for start, part in zip(_starts(lengths[2:]), large):
                memory.seek(start)
                memory.write(part)
            memory.flush()
            self._waiting(posix.send_descriptors, self.socket, [memory.fileno()])

    def receive(self) -> Any:
        """Raises EOFError where the other end has closed."""
        count, length = (size for (size,) in _LENGTH.iter_unpack(self.read(2 * _LENGTH.size)))
        lengths = [size for (size,) in _LENGTH.iter_unpack(self.read(count * _LENGTH.size))]
        body = io.BytesIO(self.read(length))
        buffers = self._mapped(lengths) if self._is_shared(lengths) else [self.read(n) for n in lengths]
        return _Unpickler(body, buffers=buffers).load()

    def read(self, size: int) -> bytearray:
        data = bytearray(size)
        unread = memoryview(data)
        while len(unread):
            if not (count := self._waiting(self.socket.recv_into, unread)):
                raise EOFError
            unread = unread[count:]
        return data

    def _write(self, data: bytes | memoryview) -> None:
        unsent = memoryview(data)
        while len(unsent):
            unsent = unsent[self._waiting(self.socket.send, unsent) :]

    def _is_shared(self, lengths: list[int]) -> bool:
        return sum(lengths) >= _SHARED_BYTES and posix.can_share_memory(self.socket)

    def _mapped(self, lengths: list[int]) -> list[Any]:
        for descriptor in self._waiting(posix.receive_descriptors, self.socket, 1):
            with os.fdopen(descriptor, "r+b") as file:
                memory = memoryview(
                    mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0))
                )
            return [memory[start : start + size] for start, size in zip(_starts(lengths), lengths)]
        raise EOFError

    def _waiting(self, action: Callable[..., _Done], *arguments: Any) -> _Done:
        while True:
            try:
                return action(*arguments)
            except socket.timeout:
                self._on_wait()


def _starts(lengths: list[int]) -> list[int]:
    return [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in lengths)]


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
