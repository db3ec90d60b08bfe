"""What everyshape relies on in torch's fake tensors and symbolic sizes, which have no public API.

Imports stand inside the functions: they take a second, and a torch before 2.1 lacks them.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

import torch


def has_fake_tensors() -> bool:
    return hasattr(torch, "SymBool") and hasattr(torch, "_check")


def import_ahead() -> None:
    """Import what fake tensors need. Making one would start CUDA, after which a process is not to be forked."""
    for name in ("torch._dynamo", "torch.fx.experimental.symbolic_shapes"):
        importlib.import_module(name)


def fake_mode(shape_environment: Any = None) -> Any:
    """A context manager in which operators give tensors without values. They may be given real ones."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    # A fallback kernel would allocate the tensors at their full size.
    return FakeTensorMode(
        allow_non_fake_inputs=True,
        allow_fallback_kernels=False,
        shape_env=shape_environment,
        static_shapes=True,
    )


def taking_symbols() -> Any:
    """A context manager in which composite operators, such as `interpolate`, take symbolic sizes."""
    from torch._dispatch.python import enable_python_dispatcher

    return enable_python_dispatcher()


def is_fake(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ == "FakeTensor"


def needs_values(error: BaseException) -> bool:
    """Whether an operator failed on fake tensors for want of their values, or of a rule for its shapes."""
    return type(error).__name__ in (
        "DataDependentOutputException",
        "DynamicOutputShapeException",
        "UnsupportedOperatorException",
    )


def depends_on_data(function: Any) -> bool:
    """Whether an operator is known to give a number, or a shape, that depends on its operands' values."""
    return torch.Tag.data_dependent_output in function.tags or torch.Tag.dynamic_output_shape in function.tags


def symbolic_sizes_at(sizes: Mapping[str, int]) -> tuple[Any, dict[str, Any]]:
    """A shape environment, and in it a symbolic size for each dim, whose symbol has the dim's name.

    Each test is answered for these `sizes` and then forgotten. torch's own environment would prove what it can from
    the earlier tests, which takes a minute on Swin, and would fix a dim at the first `int()` of it.
    """
    import sympy
    from torch.fx.experimental.sym_node import SymNode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    values = {sympy.Symbol(name, integer=True, positive=True): sympy.Integer(n) for name, n in sizes.items()}

    class Forgetful(ShapeEnv):
        """Answers from the sizes at hand."""

        def evaluate_expr(self, orig_expr: Any, hint: Any = None, *args: Any, **keywords: Any) -> Any:
            return orig_expr.xreplace(values) if hint is None else sympy.sympify(hint)

        def _maybe_evaluate_static(self, expr: Any, *args: Any, **keywords: Any) -> Any:  # type: ignore[override]
            return expr if not expr.free_symbols else None

        def guard_or_defer_runtime_assert(self, *args: Any, **keywords: Any) -> bool:  # type: ignore[override]
            return True

        defer_runtime_assert = guard_or_defer_runtime_assert

    environment = Forgetful(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
    _declare(environment, values)
    nodes = {str(symbol): SymNode(symbol, environment, int, int(n)) for symbol, n in values.items()}
    return environment, {name: torch.SymInt(node) for name, node in nodes.items()}  # type: ignore[no-untyped-call]


def _declare(environment: Any, values: Mapping[Any, Any]) -> None:
    from torch.utils._sympy.value_ranges import ValueRanges

    hints = vars(environment).get("backed_var_to_val", vars(environment).get("var_to_val", {}))
    hints.update(values)
    environment.var_to_range.update(dict.fromkeys(values, ValueRanges(1, 2**62)))
