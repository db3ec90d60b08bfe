"""One call of an operator, in a form whose sizes and values can be changed, run, and spelled as Python."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree


class NoSpec(Exception):
    """Why a sample, or a whole operator, cannot become a case."""


class Axis(NamedTuple):
    """An axis of an operand. Among a call's arguments it stands for its size."""

    operand: str
    position: int


@dataclass(eq=False)
class Operand:
    """A tensor among the arguments. It is an `input` of the graph, a random `weight`, or `kept` as it was sampled.

    `span` is the range of its values, and `structure` an expression in `{0}` that makes drawn values valid.
    """

    name: str
    sample: torch.Tensor
    role: str = "input"
    span: tuple[float, float] | None = None
    structure: str | None = None

    @property
    def dtype(self) -> str:
        return str(self.sample.dtype).removeprefix("torch.")

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype

    @property
    def reference(self) -> str:
        return self.name if self.role == "input" else f"self.{self.name}"

    def draw(self, shape: list[int]) -> torch.Tensor:
        if self.role == "kept":
            return self.sample.clone()
        if self.dtype == "bool":
            drawn = torch.rand(shape) < 0.5
        elif self.span is None:
            drawn = torch.randn(shape)
        elif self.is_integer:
            drawn = torch.randint(int(self.span[0]), int(self.span[1]) + 1, shape)
        else:
            drawn = torch.empty(shape).uniform_(*self.span)
        drawn = drawn.to(self.sample.dtype)
        return eval(self.structure.format("x"), {"torch": torch, "x": drawn}) if self.structure else drawn

    def constructor(self) -> str:
        """Python that makes a weight or a kept tensor."""
        shape = list(self.sample.shape)
        if self.role == "kept":
            return f"torch.tensor({self.sample.tolist()}, dtype={self.sample.dtype})"
        return f"torch.empty({shape}).uniform_{self.span}" if self.span else f"torch.randn({shape})"


@dataclass
class Call:
    """A function by its dotted `name`, and the `leaves` of its arguments: operands, axes and plain values.

    One that `reads_only_sizes` has the first input's sum added to its result, which would else never vary. One
    that `returns_its_input` is negated, since a graph with no node says nothing of an operator.
    """

    name: str
    function: Callable[..., Any]
    leaves: list[Any]
    tree: pytree.TreeSpec
    operands: list[Operand]
    reads_only_sizes: bool = False
    returns_its_input: bool = False
    fixed: Collection[Axis] = ()
    # Positions in `leaves` of the integers that have been found to follow an axis.
    bound: dict[int, Axis] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Operand]:
        return [operand for operand in self.operands if operand.role == "input"]

    def size(self, axis: Axis) -> int:
        return next(operand for operand in self.operands if operand.name == axis.operand).sample.shape[
            axis.position
        ]

    def draw(self, sizes: Mapping[Axis, int]) -> dict[str, torch.Tensor]:
        return {
            each.name: each.draw([sizes.get(Axis(each.name, i), n) for i, n in enumerate(each.sample.shape)])
            for each in self.operands
        }

    def run(self, tensors: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        return results_of(self._call({name: tensor.clone() for name, tensor in tensors.items()}))

    def is_identity(self) -> bool:
        tensors = {operand.name: operand.sample.clone() for operand in self.operands}
        return self._call(tensors) is tensors[self.inputs[0].name]

    def result(self, sizes: Mapping[Axis, int], **given: torch.Tensor) -> list[torch.Tensor] | None:
        """What eager gives for fresh values at these sizes, or None where it refuses them."""
        try:
            return self.run({**self.draw(sizes), **given})
        except Exception:
            return None

    def code(self) -> str:
        args, kwargs = pytree.tree_unflatten([_Text(_spell(leaf)) for leaf in self._leaves()], self.tree)
        words = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
        method = self.name.removeprefix("torch.Tensor.")
        if method == self.name:
            code = f"{self.name}({', '.join(words)})"
        elif method == "__getitem__":
            code = f"{words[0]}[{words[1]}]"
        elif method.endswith(".__get__"):
            code = f"{words[0]}.{method.removesuffix('.__get__')}"
        else:
            code = f"{words[0]}.{method}({', '.join(words[1:])})"
        if self.reads_only_sizes:
            return f"{code} + {self.inputs[0].name}.sum()"
        return f"-{code}" if self.returns_its_input else code

    def _call(self, tensors: Mapping[str, torch.Tensor]) -> Any:
        def value(leaf: Any) -> Any:
            if isinstance(leaf, Axis):
                return tensors[leaf.operand].shape[leaf.position]
            return tensors[leaf.name] if isinstance(leaf, Operand) else leaf

        args, kwargs = pytree.tree_unflatten([value(leaf) for leaf in self._leaves()], self.tree)
        return self.function(*args, **kwargs)

    def _leaves(self) -> Iterator[Any]:
        return (self.bound.get(position, leaf) for position, leaf in enumerate(self.leaves))


def results_of(returned: Any) -> list[torch.Tensor]:
    return [torch.as_tensor(leaf) for leaf in pytree.tree_leaves(returned) if leaf is not None]


def are_equal(these: list[torch.Tensor], those: list[torch.Tensor]) -> bool:
    return len(these) == len(those) and all(
        a.shape == b.shape and bool(((a == b) | (a != a) & (b != b)).all())
        for a, b in zip(these, those, strict=True)
    )


class _Text(str):
    __repr__ = str.__str__


def _spell(leaf: Any) -> str:
    if isinstance(leaf, Operand):
        return leaf.reference
    if isinstance(leaf, Axis):
        return f"{leaf.operand}.shape[{leaf.position}]"
    if isinstance(leaf, float) and not math.isfinite(leaf):
        return f"float('{leaf}')"
    if isinstance(leaf, torch.Size):
        return repr(tuple(leaf))
    if isinstance(leaf, torch.dtype | torch.layout | torch.memory_format):
        return str(leaf)
    if leaf is None or leaf is Ellipsis or type(leaf) in (bool, int, float, str, slice):
        return "..." if leaf is Ellipsis else repr(leaf)
    raise NoSpec(f"it takes a {type(leaf).__name__}, which a case cannot spell")
