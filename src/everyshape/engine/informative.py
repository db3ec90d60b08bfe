"""Whether outputs say anything: agreement on what is empty, not finite or always the same shows nothing."""

from collections.abc import Iterable, Mapping

import numpy as np

from everyshape.protocol.tensor import Tensor

_GLANCE = 16

# For each output that does not vary within itself: its one finite value, or None where it has none.
Constants = Mapping[str, float | None]


def constant_outputs(outputs: Mapping[str, Tensor]) -> Constants:
    constants: dict[str, float | None] = {}
    for name, tensor in outputs.items():
        flat = tensor.array.reshape(-1)
        for part in (flat[:_GLANCE], flat):
            finite = part[np.isfinite(part)]
            if finite.size and (finite != finite[0]).any():
                break
        else:
            constants[name] = float(finite[0]) if finite.size else None
    return constants


def count_informative(name: str, each: Iterable[Constants]) -> int:
    """The number of inputs on which an output was informative. A constant is, where other inputs gave another."""
    values = [constants.get(name, "varies") for constants in each]
    numbers = [value for value in values if value is not None]
    return len(numbers) if "varies" in numbers or len(set(numbers)) > 1 else 0
