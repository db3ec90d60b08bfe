"""Integer division that rounds as Python's does. Both exporters turn `//` on sizes into a truncating Div."""

from __future__ import annotations

import torch

from ._helpers import Size, check_size, filled, known


def remainder(input: Size, other: Size) -> Size:
    """`input % other`, with the sign of `other`, for sizes, ints and integer tensors."""
    _check(input, other)
    # Old torch has no `int % tensor`, and dynamo cannot translate `tensor % size`.
    if isinstance(input, torch.Tensor):
        other = other if isinstance(other, torch.Tensor) else filled(input, other)
    elif isinstance(other, torch.Tensor):
        input = filled(other, input)
    else:
        return input % other
    # Old exporters give the remainder the sign of the dividend.
    return (input % other + other) % other


def floor_divide(input: Size, other: Size) -> Size:
    """`input // other`, rounded down for negative values too."""
    rest = remainder(input, other)
    return (input - rest) // other


def ceil_divide(input: Size, other: Size) -> Size:
    """`input / other`, rounded up."""
    _check(input, other)
    return (input + remainder(-input, other)) // other


def _check(input: Size, other: Size) -> None:
    check_size("the dividend", input)
    check_size("the divisor", other)
    if known(other) and other == 0:
        raise ZeroDivisionError("the divisor is zero")
