"""The messages between host and worker: JSON, followed by the raw bytes of any tensors in it.

Pickled arrays don't cross numpy 1 and 2, so a tensor travels as its dtype, shape and bytes.
"""

from __future__ import annotations

import json
import math
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_LENGTH = struct.Struct("<Q")
_SMALL = 1 << 16
_TENSOR_KEY = "\0tensor"

# The dtype of a claim about a shape. Its array lists the sizes, with NaN for an unknown size or rank.
SHAPE_ONLY = "shape"

FORK, REAP = b"f", b"r"


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array with torch's name for its dtype. numpy has no bfloat16, so those values are held as float32."""

    dtype: str
    array: Any

    @classmethod
    def of(cls, array: Any) -> Tensor:
        array = np.asarray(array)
        name = array.dtype.name
        return cls(name, array.astype(np.float32) if name == "bfloat16" else array)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


class Channel:
    """One end of a socket. Give the socket a timeout, and `on_wait` is called each time that passes."""

    def __init__(self, connection: socket.socket, on_wait: Callable[[], None] = lambda: None) -> None:
        self.socket = connection
        self._on_wait = on_wait

    def send(self, message: Any) -> None:
        buffers: list[Any] = []

        def describe(tensor: object) -> dict[str, Any]:
            if not isinstance(tensor, Tensor) or tensor.array.dtype.kind not in "biuf":
                raise TypeError(f"cannot send {tensor!r} between processes")
            buffers.append(np.ascontiguousarray(tensor.array).reshape(-1).view(np.uint8).data)
            return {_TENSOR_KEY: [tensor.dtype, tensor.array.dtype.str, tensor.array.shape]}

        header = json.dumps(message, default=describe).encode()
        parts = [_LENGTH.pack(len(header)), header, *buffers]
        for part in [b"".join(parts)] if sum(map(len, parts)) < _SMALL else parts:
            unsent = memoryview(part)
            while len(unsent):
                try:
                    unsent = unsent[self.socket.send(unsent) :]
                except socket.timeout:
                    self._on_wait()

    def receive(self) -> Any:
        """Raises EOFError where the other end has closed."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return json.loads(self._read(length), object_hook=self._restore)

    def _restore(self, item: dict[str, Any]) -> Any:
        if _TENSOR_KEY not in item:
            return item
        dtype, storage, shape = item[_TENSOR_KEY]
        size = math.prod(shape) * np.dtype(storage).itemsize
        return Tensor(dtype, np.ndarray(shape, storage, self._read(size)))

    def _read(self, size: int) -> bytearray:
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
