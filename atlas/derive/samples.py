"""From an OpInfo's samples to calls of torch's public functions."""

import functools
import inspect
import itertools
import keyword
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from atlas.derive.calls import Axis, Call, NoSpec, Operand, are_equal, results_of
from everyshape.spec.tensors import ITEM_BYTES

_MOST_SAMPLES, _MOST_ELEMENTS = 300, 20_000
_WEIGHT = re.compile(r"(\w+_)?(weight|bias)(_[kv])?|running_(mean|var)")
# In a loss, a weight is data.
_LAYER = re.compile(r"conv|linear(?!_cross)|norm|embedding|prelu|attention")
_MACHINE_OPTIONS = ("device", "requires_grad", "pin_memory", "layout")


def samples_of(info: Any) -> list[Any]:
    """Its samples in the most usual dtype that it takes, those that differ most from each other first."""
    dtype = next((d for d in (torch.float32, torch.int64) if d in info.supported_dtypes("cpu")), None)
    if dtype is None:
        raise NoSpec("it takes neither float32 nor int64 on the CPU")
    torch.manual_seed(0)
    left = {s: _traits(s) for s in itertools.islice(info.sample_inputs("cpu", dtype), _MOST_SAMPLES)}
    if not left:
        raise NoSpec("OpInfo has no sample of it for the CPU")
    ordered, seen = [], set[Any]()
    while left:
        best = max(left, key=lambda sample: len(left[sample] - seen))
        ordered.append(best)
        seen = seen | left[best] if left[best] - seen else set(left[best])
        del left[best]
    return ordered


def call_of(info: Any, sample: Any) -> Call:
    """Raises NoSpec."""
    name, function, args, kwargs = _public_call(info, sample)
    kwargs = {key: value for key, value in kwargs.items() if key not in _MACHINE_OPTIONS}
    paths, tree = pytree.tree_flatten_with_path((_plain(args), _plain(kwargs)))
    parameters, operands = _parameters(function), list[Operand]()

    def leaf_at(path: Any, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        _check(leaf)
        word = path[1].key if path[0].idx else dict(enumerate(parameters)).get(path[1].idx, "")
        is_weight = _WEIGHT.fullmatch(word) and _LAYER.search(info.name)
        word = word.lower() if re.fullmatch(r"[A-Za-z]\w{2,}", word) and not keyword.iskeyword(word) else "x"
        word = "x" if word in ("input", "self", "tensor", "tensors") else word
        taken = {operand.name for operand in operands}
        spellings = itertools.chain(
            "xyz" if word == "x" else [word], (f"{word}{n}" for n in itertools.count(2))
        )
        operands.append(Operand(next(s for s in spellings if s not in taken), leaf.detach().clone()))
        operands[-1].role = "weight" if is_weight else "input"
        return operands[-1]

    call = Call(name, function, [leaf_at(path, leaf) for path, leaf in paths], tree, operands)
    if not operands:
        _size_from_an_input(call)
    call.code()
    _check_result(call)
    return call


def _traits(sample: Any) -> set[Any]:
    def trait(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.dtype, tuple(min(size, 2) for size in leaf.shape)
        if type(leaf) in (int, float):
            return type(leaf), max(-2, min(2, int(leaf))) if abs(leaf) < 1e9 else str(leaf)
        return repr(leaf)[:30]

    leaves = pytree.tree_leaves_with_path((sample.input, sample.args, sample.kwargs))
    layout = tuple(pytree.keystr(path) for path, _ in leaves)
    return {layout, *((pytree.keystr(path), trait(leaf)) for path, leaf in leaves)}


def _plain(value: Any) -> Any:
    return pytree.tree_map(lambda leaf: tuple(leaf) if isinstance(leaf, torch.Size) else leaf, value)


def _public_call(info: Any, sample: Any) -> tuple[str, Callable[..., Any], Any, Any]:
    """Many an OpInfo wraps its function, so where it does, see what the wrapper calls."""
    args, kwargs = (sample.input, *sample.args), dict(sample.kwargs)
    name = f"torch.{info.name.removeprefix('torch.')}"
    named = _resolve(name)
    if named is info.op and inspect.isroutine(named):
        return name, named, args, kwargs
    seen: list[tuple[Any, Any, Any, Any]] = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            returned = function(*args, **(kwargs or {}))
            seen.append((function, args, kwargs or {}, returned))
            return returned

    with Watch():
        returned = info.op(*args, **kwargs)
    for function, own_args, own_kwargs, result in seen:
        spelled = torch.overrides.resolve_name(function) or f"torch.{getattr(function, '__name__', '')}"
        spelled = f"torch.ops.{spelled}" if spelled.startswith("aten.") else spelled
        is_it = function is named or info.name.rpartition(".")[2] in spelled or info.name.startswith("__")
        if result is returned and is_it and _resolve(spelled):
            return spelled, function, own_args, own_kwargs
    if inspect.isroutine(named):
        return name, named, args, kwargs
    raise NoSpec("OpInfo runs it through a helper of torch's tests")


def _resolve(name: str) -> Any:
    owner: Any = torch
    for part in name.split(".")[1:]:
        owner = getattr(owner, part, None)
    return owner


def _parameters(function: Callable[..., Any]) -> list[str]:
    """A builtin has no signature, but torch keeps a stand-in for each that has one."""
    described = function if inspect.isfunction(function) else _stand_ins().get(function)
    return list(inspect.signature(described).parameters) if described else []


@functools.cache
def _stand_ins() -> dict[Any, Any]:
    return torch.overrides.get_testing_overrides()


def _check(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided:
        raise NoSpec("it takes sparse tensors, which no exporter's graph does")
    if str(tensor.dtype).removeprefix("torch.") not in ITEM_BYTES:
        raise NoSpec(f"it takes {tensor.dtype}, which a case's inputs cannot be")
    if not 0 < tensor.numel() <= _MOST_ELEMENTS:
        raise NoSpec("its samples are empty or too large")


def _size_from_an_input(call: Call) -> None:
    """A factory takes sizes as integers. In a model, those come from the shape of some input."""
    sizes = {i: leaf for i, leaf in enumerate(call.leaves) if type(leaf) is int and 2 <= leaf <= 64}
    if not sizes or len(sizes) > 3:
        raise NoSpec("it takes no tensor and no size")
    call.operands.append(Operand("x", torch.randn(list(sizes.values()))))
    call.bound = {position: Axis("x", axis) for axis, position in enumerate(sizes)}


def _check_result(call: Call) -> None:
    sampled, each = {operand.name: operand.sample for operand in call.operands}, []
    for seed in range(4):
        torch.manual_seed(seed)
        try:
            each.append(results_of(call.run(sampled)))
        except Exception:
            raise NoSpec("its result is no tensor, or eager refuses its samples") from None
    if any(result.layout != torch.strided for result in each[0]):
        raise NoSpec("it gives sparse tensors, which no exporter's graph does")
    if not all(are_equal(each[0], other) for other in each[1:]):
        raise NoSpec("it is random")
    if not any(result.numel() for result in each[0]):
        raise NoSpec("its samples give empty results")
