"""The table of rewrites."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

_Code = Callable[..., Any]


class Rewrite(NamedTuple):
    """`code` takes torch's function and then its arguments. It returns NotImplemented to leave a call as it is."""

    name: str
    code: _Code

    def __call__(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            return self.code(function, *args, **kwargs)
        except (TypeError, ValueError):  # How a workaround refuses arguments that it does not support.
            return NotImplemented


REWRITES: dict[Any, list[Rewrite]] = {}


def rewrites(name: str, *paths: str) -> Callable[[_Code], _Code]:
    """Enter a rewrite of the functions at these paths under `torch`, as far as this torch has them."""

    def enter(code: _Code) -> _Code:
        for path in paths:
            steps = path.replace("F.", "nn.functional.").split(".")
            function: Any = torch
            for step in steps:
                function = getattr(function, step, None)
            if function is not None:
                REWRITES.setdefault(function, []).append(Rewrite(name, code))
        return code

    return enter


def drop_in(name: str, workaround: _Code, *paths: str) -> None:
    rewrites(name, *paths)(lambda native, *args, **kwargs: workaround(*args, **kwargs))


def each(value: Any, count: int) -> list[Any]:
    """One value for each of `count` axes, given one for all or one for each."""
    listed = list(value) if isinstance(value, (tuple, list)) else [value]
    return listed * count if len(listed) == 1 else listed


def spatial_rank(native: Any) -> int:
    """The N in the name of a function such as `max_poolNd`."""
    return int(native.__name__[-2])


def sliced(input: Any, dim: int, start: Any, end: Any) -> Any:
    return input[(*[slice(None)] * (dim % input.dim()), slice(start, end))]


def is_tracing() -> bool:
    tracing: bool = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return tracing


def is_traced_number(value: Any) -> bool:
    return is_tracing() and isinstance(value, torch.Tensor) and all(int(size) == 1 for size in value.shape)


def is_size(value: Any) -> bool:
    """Whether a value is a dynamic integer. Under the tracer, one that comes from data looks the same."""
    if isinstance(value, torch.Tensor):
        return is_tracing() and value.dim() == 0 and value.dtype == torch.int64
    return isinstance(value, getattr(torch, "SymInt", ()))


def has_size(*values: Any) -> bool:
    return any(has_size(*value) if isinstance(value, (tuple, list)) else is_size(value) for value in values)
