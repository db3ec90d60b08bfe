"""A module's inputs, the sizes they may take, and the shape to export with."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from everyshape.spec.domain import Domain, format_sizes, listed_sizes, parse_range
from everyshape.spec.errors import InputError, hint
from everyshape.spec.expression import Expression, Range, Sizes, bounds
from everyshape.spec.tensors import ITEM_BYTES, TensorSpec, parse_tensor
from everyshape.spec.trees import check_input_paths, unflatten

# Limits on what a case may declare, which bound the work done on bad input.
MAX_INPUTS = 256
MAX_CONDITIONS = 64
# Far enough apart that no two are mistaken for each other, or for the 0 and 1 that torch specialises.
_EXAMPLE_SIZES = (7, 12, 10, 15, 18, 22, 26)
# Each choice of example scales those sizes and rounds them up to a multiple, for models that need large or divisible
# sizes. The last scale reaches the top of the ranges.
_EXAMPLE_SCALES_AND_MULTIPLES = ((1, 1), (2, 1), (1, 8), (2, 16), (4, 32), (8, 56), (10**6, 1))
# A leading dim whose range ends at or below this is taken for a batch, and exported at size 2.
_LARGEST_BATCH = 64
# How far a size of the example may move to avoid a coincidence. Further would get past more conditions, more slowly.
_FURTHEST_MOVE = 64
# A dim can be larger than every axis, as in `n // 32`. It is looked for up to this many times the longest axis.
_LARGEST_DIVISOR = 64


class Signature:
    """The inputs of a model and the sizes that they may take: `inputs`, `dims`, `where` and `example`, checked.

    `inputs` has a spec for each leaf of the tree of arguments, under its path. Raises InputError.
    """

    def __init__(
        self,
        inputs: Mapping[str, str],
        dims: Mapping[str, Any],
        where: Sequence[str] | str = (),
        example: Mapping[str, int] | None = None,
    ) -> None:
        if not isinstance(inputs, Mapping) or not inputs:
            raise InputError("name at least one input, like x='float32[batch, 3, h, w]'")
        if len(inputs) > MAX_INPUTS:
            raise InputError(f"there may be {MAX_INPUTS} inputs; here are {len(inputs)}")
        if not isinstance(dims, Mapping):
            raise InputError("dims must map each name to a range, like {'h': (4, 40)}")
        check_input_paths(list(inputs))
        self.inputs = {str.__str__(name): _parse_input(name, text) for name, text in inputs.items()}
        self.arguments = list(unflatten(self.inputs))
        self.where = _parse_where(where)
        ranges = {name: parse_range(name, given) for name, given in dims.items()}
        self._check_names(ranges)
        for name, given in dims.items():
            if sizes := listed_sizes(name, given):
                self.where += (Expression(" or ".join(f"{name} == {size}" for size in sizes)),)
        self.domain = self._domain_of(ranges)
        if self.domain.nearest(self.domain.lowest) is None:
            rules = " and ".join(rule.text for rule in self.domain.conditions)
            spans = ", ".join(f"{name}={low}..{high}" for name, (low, high) in ranges.items())
            raise InputError(
                f"no shape was found that satisfies `{rules}` within {spans or 'these inputs'}: "
                "loosen `where` or widen the ranges"
            )
        self._check_values()
        self.given_example = self._check_example(example or {})
        self.example = next(self.example_choices())

    def __reduce__(self) -> tuple[Any, ...]:
        return Signature, tuple(self.to_json().values())

    def to_json(self) -> dict[str, Any]:
        """The arguments that build this signature again."""
        return {
            "inputs": {name: tensor.text for name, tensor in self.inputs.items()},
            "dims": {name: list(span) for name, span in self.domain.ranges.items()},
            "where": [rule.text for rule in self.where],
            "example": self.example,
        }

    def with_example(self, sizes: Mapping[str, int]) -> Signature:
        if not isinstance(sizes, Mapping):
            raise InputError("an example must map dims to sizes, like {'h': 16}")
        return Signature(**{**self.to_json(), "example": {**self.example, **sizes}})

    def domain_up_to(self, highest: Sizes) -> Domain:
        """The domain in which these dims go on to other highest sizes."""
        ranges = {name: (low, highest.get(name, high)) for name, (low, high) in self.domain.ranges.items()}
        return self._domain_of(ranges)

    def sizes_of(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, int] | None:
        """The sizes, in range or not, at which these inputs have these shapes. None where there are none."""
        axes = {
            f"({axis.text}) == {size}"
            for name, shape in shapes.items()
            for axis, size in zip(self.inputs[name].shape, shape)
        }
        if any(len(shape) != len(self.inputs[name].shape) for name, shape in shapes.items()):
            return None
        most = _LARGEST_DIVISOR * max((size for shape in shapes.values() for size in shape), default=1)
        ranges = {name: (0, max(most, high)) for name, high in self.domain.highest.items()}
        return Domain(ranges, [Expression(text) for text in sorted(axes)]).nearest(self.example)

    def bytes_at(self, sizes: Sizes) -> int:
        return sum(tensor.bytes_at(sizes) for tensor in self.inputs.values())

    def order(self, sizes: Sizes) -> tuple[int, tuple[int, ...]]:
        """A sort key that puts small shapes first. Lowering any one size lowers it."""
        return math.prod(size + 1 for size in sizes.values()), tuple(sizes[n] for n in self.domain.ranges)

    def coincidences(self, sizes: Sizes) -> int:
        """A count of what an export would specialise on: 2 for each size of 0 or 1, and 1 for each repeated size."""
        values = [sizes[name] for name in self.domain.dynamic]
        return 2 * sum(size < 2 for size in values) + len(values) - len(set(values))

    def example_choices(self) -> Iterator[dict[str, int]]:
        """Shapes to export with, best first: sizes of 2 or more, all different, where the domain allows."""
        held = list(self.given_example)
        seen: list[dict[str, int]] = []
        for scale, step in _EXAMPLE_SCALES_AND_MULTIPLES:
            point = self.domain.nearest(self._wanted_example(scale, step), hold=held)
            if point is None and not seen:
                raise InputError(
                    f"the example {format_sizes(self.given_example)} breaks "
                    f"`{' and '.join(rule.text for rule in self.domain.conditions)}`: change one of them"
                )
            if point is not None and (point := self._spread(point)) not in seen:
                seen.append(point)
                yield point

    def _wanted_example(self, scale: int, step: int) -> dict[str, int]:
        wanted = dict(self.given_example)
        leading = {t.shape[0].text for t in self.inputs.values() if len(t.shape) > 1}
        typical = itertools.cycle(_EXAMPLE_SIZES)
        for name, (low, high) in self.domain.ranges.items():
            if name in wanted:
                continue
            if name in leading and high <= _LARGEST_BATCH:
                size = 2
            else:
                size = max(next(typical) * scale, low + 1)
                size += -size % step
            # Unscaled examples stay below the top of the range, unless that would make them 0 or 1.
            top = high if scale > 1 else max(high - 1, min(2, high))
            wanted[name] = max(low, min(size, top))
        return wanted

    def _spread(self, point: dict[str, int]) -> dict[str, int]:
        """Move sizes off 0, 1 and each other: an export specialises on such coincidences."""
        for name in reversed(self.domain.dynamic):
            if name in self.given_example or not self.coincidences(point):
                continue
            offsets = [sign * distance for distance in range(1, _FURTHEST_MOVE + 1) for sign in (1, -1)]
            moved = ({**point, name: point[name] + offset} for offset in offsets)
            point = min([point, *(sizes for sizes in moved if sizes in self.domain)], key=self.coincidences)
        return point

    def _domain_of(self, ranges: Mapping[str, Range]) -> Domain:
        implied = [rule for rule in self._implied() if bounds(rule.tree, ranges)[0] == 0]
        return Domain(ranges, [*self.where, *implied])

    def _implied(self) -> Iterator[Expression]:
        for tensor in self.inputs.values():
            for axis in tensor.shape:
                yield Expression(f"({axis.text}) >= 0")
                if "//" in axis.text or "%" in axis.text:
                    # True wherever the size does not divide by zero, and never provable by bounds.
                    yield Expression(f"({axis.text}) == ({axis.text})")
            yield from map(Expression, tensor.conditions)

    def _check_names(self, ranges: Mapping[str, object]) -> None:
        used = {name for tensor in self.inputs.values() for name in tensor.names}
        unbounded = used.union(*(rule.names for rule in self.where)) - set(ranges)
        if unbounded:
            name = min(unbounded)
            raise InputError(
                f"dim {name!r} has no range: give it one, like --dim {name}=1..64 or dims={{{name!r}: (1, 64)}}"
            )
        for name in ranges:
            if name not in used:
                raise InputError(f"dim {name!r} is in no input's shape: remove it, or use it in one")

    def _check_values(self) -> None:
        for name, tensor in self.inputs.items():
            if tensor.integers:
                bits = 8 * ITEM_BYTES[tensor.dtype]
                least = 0 if tensor.dtype.startswith("u") else -(2 ** (bits - 1))
                low, high = (bounds(end.tree, self.domain.ranges) for end in tensor.integers)
                if low[0] < least or high[1] >= least + 2**bits:
                    raise InputError(f"the values of input {name!r} do not fit {tensor.dtype}: narrow them")

    def _check_example(self, example: Mapping[str, int]) -> dict[str, int]:
        if not isinstance(example, Mapping):
            raise InputError("an example must map dims to sizes, like {'h': 16}")
        for name, size in example.items():
            if name not in self.domain.ranges:
                raise InputError(f"the example names no dim: {name!r}; {hint(str(name), self.domain.ranges)}")
            low, high = self.domain.ranges[name]
            if not hasattr(size, "__index__") or not low <= size <= high:
                raise InputError(f"the example {name}={size!r} must be a whole number within {low}..{high}")
        return {name: int(size) for name, size in example.items()}


def _parse_input(name: str, text: object) -> TensorSpec:
    try:
        return parse_tensor(text)
    except InputError as error:
        raise InputError(f"input {name!r}: {error}") from None


def _parse_where(where: object) -> tuple[Expression, ...]:
    texts = [where] if isinstance(where, str) else where
    if not isinstance(texts, (list, tuple)) or not all(isinstance(text, str) for text in texts):
        raise InputError("`where` must be a list of conditions, like ['k <= h']")
    if len(texts) > MAX_CONDITIONS:
        raise InputError(f"`where` may have {MAX_CONDITIONS} conditions; this has {len(texts)}")
    rules = tuple(Expression(text) for text in texts)
    for rule in rules:
        if not rule.is_condition:
            raise InputError(f"`where` needs a condition like 'k <= h', and {rule.text!r} is a number")
    return rules
