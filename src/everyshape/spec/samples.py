"""What a file of samples may hold. The host reads some kinds of file, and a worker those of torch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from everyshape.spec.errors import InputError

# A small compressed file can expand to any size, and a sample is held in memory for the whole run.
_LARGEST_BYTES = 2**30


def check_sample_bytes(path: object, count: int) -> None:
    if count > _LARGEST_BYTES:
        raise InputError(
            f"the sample {path} is larger than {_LARGEST_BYTES // 2**30} GiB once it is read: crop it"
        )


def check_sample_shapes(path: object, tensors: Iterable[tuple[Sequence[int], int]]) -> None:
    """Each tensor is a shape and the bytes of an element. An empty one counts as what it would be tiled to."""
    check_sample_bytes(
        path, sum(math.prod(max(abs(size), 1) for size in shape) * max(item, 1) for shape, item in tensors)
    )


def unfit_sample(path: object, name: str, dtype: str) -> InputError:
    return InputError(
        f"the sample {path} has {name!r} as {dtype}: save it as bool, integers, or floats of 16 bits or more"
    )
