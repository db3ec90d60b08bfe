"""What everyshape relies on in torch beyond its public API. Runs on torch 1.8 and later.

Imports stand inside the functions, so that a torch which lacks one part still serves for the rest.
"""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

# The default of the versions of torch that have no constant for it.
_OLDEST_DEFAULT_OPSET = 9
# An old torch gives a `Dim` with no maximum nearly the largest integer, which is no real bound.
_UNBOUNDED = 2**31
# The ways into the TorchScript exporter beside `torch.onnx.export`, each as a module and a name in it. From torch 2.9
# the attribute `torch.onnx.utils` is another module than the one that is imported under that name.
TORCHSCRIPT_EXPORTS = (
    ("torch.onnx", "utils.export"),
    ("torch.onnx", "utils._export"),
    ("torch.onnx.utils", "export"),
    ("torch.onnx.utils", "_export"),
)


def default_opset() -> int:
    constants = getattr(torch.onnx, "_constants", None)
    known = (getattr(constants, name, None) for name in ("ONNX_DEFAULT_OPSET", "onnx_default_opset"))
    return next(filter(None, known), _OLDEST_DEFAULT_OPSET)


def share_operator_registry() -> None:
    """Have the dynamo exporter build its table of operators once. That is about half of a small export."""
    with contextlib.suppress(ImportError, AttributeError):
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))  # type: ignore[method-assign]


def list_composite_operators_once() -> None:
    """Have torch.export list the composite operators once, not for each namespace. That is a seventh of a small export.

    Call this after the model is built, so that any operators of its own are registered.
    """
    with contextlib.suppress(ImportError, AttributeError):
        from torch._export import utils

        utils._materialize_cpp_cia_ops = functools.cache(utils._materialize_cpp_cia_ops)


def is_cuda_lost_to_fork() -> bool:
    """Whether this process was forked after its parent had started CUDA, and so can never use it."""
    return bool(torch.cuda.is_initialized() or torch.cuda._is_in_bad_fork())  # type: ignore[no-untyped-call]


def trace(module: torch.nn.Module, arguments: Sequence[torch.Tensor]) -> Callable[..., Any]:
    from torch.jit._trace import trace  # torch 2.16 no longer has it in torch.jit.

    traced: Callable[..., Any] = trace(module, arguments, check_trace=False, strict=False)  # type: ignore[no-untyped-call]
    return traced


def run_under_tracer(module: torch.nn.Module, arguments: Sequence[torch.Tensor]) -> None:
    from torch.jit._trace import _get_trace_graph

    _get_trace_graph(module, tuple(arguments), strict=False)  # type: ignore[no-untyped-call]


def load_torchscript(path: str) -> Any:
    from torch.jit._serialization import load  # torch 2.16 drops the public name.

    return load(path, "cpu")  # type: ignore[no-untyped-call]


def has_function_modes() -> bool:
    """Whether a TorchFunctionMode is a context manager, as it is from torch 1.13."""
    return hasattr(torch.overrides, "_pop_mode")


def can_intercept_operators() -> bool:
    """Whether a TorchDispatchMode is a context manager and operators have tags, as from torch 2.0."""
    return hasattr(getattr(torch, "Tag", None), "pointwise")


class Operator(NamedTuple):
    """One of torch's operators. Its `name` has no namespace, and no underscore at either end."""

    function: Any
    name: str
    is_view: bool
    writes: bool
    is_pointwise: bool
    # Whether it only asks a tensor for its device, its layout or its sizes.
    is_query: bool = False

    def argument(self, name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """The value that a call gives a parameter, or its default; None where there is no such parameter."""
        for index, parameter in enumerate(self.function._schema.arguments):
            if parameter.name == name:
                return (
                    arguments[index]
                    if index < len(arguments)
                    else keywords.get(name, parameter.default_value)
                )
        return None


def intercepting(handler: Callable[[Operator, Sequence[Any], dict[str, Any]], Any]) -> Any:
    """A context manager in which `handler` makes every call of an operator."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Mode(TorchDispatchMode):  # type: ignore[no-untyped-call]
        """The mode that passes each call on."""

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # Else the first call would import dynamo, which takes seconds.

        def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return handler(_describe(function), args, kwargs or {})

    return Mode()  # type: ignore[no-untyped-call]


@functools.cache
def _describe(function: Any) -> Operator:
    schema = function._schema
    aliases = [argument.alias_info for argument in schema.arguments if argument.alias_info is not None]
    writes = any(alias.is_write for alias in aliases)
    is_view = (bool(aliases) and not writes) or torch.Tag.inplace_view in function.tags
    name = schema.name.rpartition("::")[2].strip("_")
    is_query = schema.name.startswith(("prim::", "aten::sym_"))
    return Operator(function, name, is_view, writes, torch.Tag.pointwise in function.tags, is_query)


def storage_address(tensor: torch.Tensor) -> int:
    """A number that a tensor shares with its views, and with no other tensor that is alive."""
    try:
        return int(tensor.untyped_storage()._cdata)
    except (RuntimeError, NotImplementedError):
        return id(tensor)  # A sparse tensor has no one storage.


def version_of(tensor: torch.Tensor) -> int:
    """The number of times that a tensor was written in place. One that was made in inference mode has none."""
    try:
        return int(tensor._version)
    except RuntimeError:
        return 0


def module_tables(module: torch.nn.Module) -> list[dict[str, Any]]:
    """The dicts that hold a module's attributes, buffers, parameters and parts. A scripted one keeps them elsewhere."""
    if isinstance(module, torch.jit.ScriptModule):
        return []
    return [vars(module), module._buffers, module._parameters, module._modules]


def base_of_view(value: object) -> torch.Tensor | None:
    return getattr(value, "_base", None)


def pytree_children(value: object) -> list[tuple[str | int, Any]] | None:
    """The parts of an object whose class is registered with torch's pytree, such as a cache; else None."""
    import torch.utils._pytree as pytree

    registered = getattr(pytree, "SUPPORTED_NODES", {}).get(type(value))
    if getattr(registered, "flatten_with_keys_fn", None):
        keyed = registered.flatten_with_keys_fn(value)[0]  # type: ignore[union-attr]
        return [
            (next(getattr(key, f) for f in ("name", "key", "idx") if hasattr(key, f)), child)
            for key, child in keyed
        ]
    return registered and list(enumerate(registered.flatten_fn(value)[0]))


def pytree_flatten(value: object) -> tuple[list[Any], Any]:
    """The leaves of a tree, and its structure."""
    import torch.utils._pytree as pytree

    return pytree.tree_flatten(value)


def pytree_unflatten(leaves: Sequence[Any], structure: Any) -> Any:
    import torch.utils._pytree as pytree

    return pytree.tree_unflatten(list(leaves), structure)


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """A block of which the tracer records nothing."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        with torch.no_grad():
            yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def require(condition: Any) -> None:
    """Tell torch.export what holds of a size that it cannot work out."""
    torch._check(condition)  # type: ignore[no-untyped-call]


def is_unbacked(size: Any) -> bool:
    """Whether it is a symbol whose value torch.export does not have."""
    return hasattr(size, "node") and not size.node.has_hint()


def known_size(sizes: Sequence[Any]) -> Any:
    """Under torch.export: the size that these all are, if the inputs' shapes settle that. Else None."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    is_one = sizes and all(statically_known_true(size == sizes[0]) for size in sizes)
    return sizes[0] if is_one and not is_unbacked(sizes[0]) else None


def onnx_type_of(dtype: torch.dtype) -> int:
    import onnx

    name = str(dtype).rpartition(".")[2]
    return int(getattr(onnx.TensorProto, {"float32": "float", "float64": "double"}.get(name, name).upper()))


def stores_of(module: torch.nn.Module) -> list[dict[str, Any]]:
    """The dicts that hold a module's plain attributes and its buffers."""
    return [vars(module), module._buffers]


def pytree_leaves(value: object) -> list[Any]:
    """The leaves of a tree, in the order in which the dynamo exporter makes inputs of them."""
    return pytree_flatten(value)[0]


def describe_dim(dim: Any) -> tuple[str | None, int | None, int | None, bool] | None:
    """The name and bounds of a `Dim`, and whether it is `Dim.AUTO`. None for anything static.

    A derived one, such as `2*k`, has the bounds of its root.
    """
    hint = getattr(dim, "type", dim)
    kind, name = getattr(hint, "name", None), getattr(dim, "__name__", None)
    if kind not in ("AUTO", "DYNAMIC") and (name is None or name.isdecimal()):
        return None
    ends = (getattr(getattr(dim, "root", dim), end, None) for end in ("min", "max"))
    # An open end is 0, torch's own infinity, or a huge integer.
    low, high = (end if isinstance(end, int) and 0 < end < _UNBOUNDED else None for end in ends)
    return name, low, high, kind == "AUTO"


def reduce_for_cpu(value: Any) -> Any:
    """What pickle should store for a part of a model that torch refuses to pickle, or that is on a GPU; else None."""
    if isinstance(value, torch.jit.ScriptModule):
        from torch.jit._serialization import load, save  # torch 2.16 drops the public names.

        saved = io.BytesIO()
        save(value, saved)
        return load, (io.BytesIO(saved.getvalue()), "cpu")
    if isinstance(value, torch.nn.Module) and "parametrizations" in value._modules:
        return object.__new__, (type(value),), vars(value)
    if isinstance(value, torch.device) and value.type not in ("cpu", "meta"):
        return torch.device, ("cpu",)
    if isinstance(value, torch.Tensor) and value.device.type not in ("cpu", "meta"):
        copy = value.detach().cpu()
        if isinstance(value, torch.nn.Parameter):
            return torch.nn.Parameter, (copy, value.requires_grad)
        return copy.__reduce_ex__(2)  # type: ignore[no-untyped-call]
    if type(value) is torch.Tensor and any(
        n in str(value.dtype) for n in ("uint16", "uint32", "uint64", "float8")
    ):
        # torch pickles these dtypes, and cannot unpickle them.
        bits = value.detach().view(getattr(torch, f"int{8 * value.element_size()}"))
        return torch.Tensor.view, (bits, value.dtype)
    return None


# The rest reads an ExportedProgram's symbols, and answers with nothing where a version keeps them elsewhere.


def expression_of(size: Any) -> Any:
    """The sympy expression of a symbolic size."""
    return getattr(getattr(size, "node", None), "expr", None)


def first_symbol_of(size: Any) -> Any:
    """The symbol that a size had before a guard replaced it with a number."""
    symbol = getattr(getattr(size, "node", None), "_expr", None)
    return symbol if getattr(symbol, "is_Symbol", False) else None


def guards_of(program: Any) -> list[Any]:
    """The sympy conditions that the capture assumed."""
    return [guard.expr for guard in getattr(_shape_environment(program), "guards", [])]


def deferred_asserts_of(program: Any) -> list[Any]:
    """The conditions that the exporter could not prove, made assertions of, and then left out of the graph."""
    deferred = getattr(_shape_environment(program), "deferred_runtime_asserts", {})
    return [assertion.expr for assertion in itertools.chain(*deferred.values())]


def guard_sources(program: Any) -> Iterator[tuple[Any, list[tuple[str, int]]]]:
    """Each guard, with the lines that it may come from. torch cuts the start off their file names."""
    for guard in getattr(_shape_environment(program), "guards", []):
        source = getattr(guard, "sloc", None)
        texts = (getattr(source, "maybe_user_loc", None), source)
        found = (re.search(r"(?:# |\()(\S.*?\.py):(\d+) in", str(text)) for text in texts)
        yield guard.expr, [(line[1], int(line[2])) for line in found if line]


def _shape_environment(program: Any) -> Any:
    for node in program.graph.nodes:
        environment = getattr(getattr(node.meta.get("val"), "fake_mode", None), "shape_env", None)
        if environment is not None:
            return environment
    return None


def unscripted(function: Any) -> Any:
    """The plain function behind one that `torch.jit.script_if_tracing` has wrapped, or None."""
    return getattr(function, "__original_fn", None)
