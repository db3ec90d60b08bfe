"""Sizes and tests as each exporter has them: tensors under the TorchScript tracer, and symbols under dynamo."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from everyshape.internals.torch import untraced
from everyshape.remedies.rewrites.table import is_traced_number, is_tracing

NUMBERS = (bool, int, float)
_DTYPES = {"SymBool": torch.bool, "SymInt": torch.int64, "SymFloat": torch.float32}
_SYMBOLS = {getattr(torch, name): dtype for name, dtype in _DTYPES.items() if hasattr(torch, name)}


def is_under_dynamo() -> bool:
    return bool(getattr(getattr(torch, "compiler", None), "is_exporting", bool)())


def is_captured() -> bool:
    return is_tracing() or is_under_dynamo()


def unseen() -> contextlib.AbstractContextManager[None]:
    """A block that the graph does not get. dynamo drops by itself what nothing reads."""
    return untraced() if is_tracing() else contextlib.nullcontext()


def is_symbol(value: Any) -> bool:
    return isinstance(value, tuple(_SYMBOLS))


def is_dynamic(value: Any) -> bool:
    """Whether it is one number, which the graph computes."""
    if isinstance(value, torch.Tensor) and is_under_dynamo():
        return all(isinstance(size, int) and size == 1 for size in value.shape)
    return is_traced_number(value) or is_symbol(value)


def is_numeric(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, *NUMBERS, *_SYMBOLS))


def as_tensor(value: Any) -> torch.Tensor:
    dtype = _SYMBOLS.get(type(value))
    if dtype == torch.bool:
        return as_tensor(torch.sym_ite(value, 1, 0)).bool()  # type: ignore[no-untyped-call]
    if dtype:
        return torch.scalar_tensor(value, dtype=dtype)
    return value if isinstance(value, torch.Tensor) else torch.tensor(value)


def as_size(value: Any) -> Any:
    """An integer in the form that slices and shapes take."""
    if not isinstance(value, torch.Tensor):
        return value
    scalar = _scalar(value, torch.int64)
    return scalar.item() if is_under_dynamo() else scalar


def in_the_form_of(tensor: torch.Tensor, *originals: Any) -> Any:
    """What stands for integers must serve as a size, as they did."""
    is_integer = all(type(each) is int or _SYMBOLS.get(type(each)) == torch.int64 for each in originals)
    return as_size(tensor) if is_integer and tensor.dtype == torch.int64 and not tensor.dim() else tensor


def truth(test: Any) -> torch.Tensor:
    if not (isinstance(test, torch.Tensor) or is_dynamic(test)):
        return torch.tensor(bool(test))
    return _scalar(as_tensor(test), torch.bool)


def _scalar(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    tensor = tensor.reshape(()) if tensor.dim() else tensor
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def at_least(size: Any, low: int) -> Any:
    if is_under_dynamo():
        return torch.sym_max(size, low)  # type: ignore[no-untyped-call]
    return as_tensor(size).clamp(min=low)


def smaller(one: Any, other: Any) -> Any:
    if is_under_dynamo():
        return torch.sym_min(one, other)  # type: ignore[no-untyped-call]
    return torch.minimum(as_tensor(one), as_tensor(other))
