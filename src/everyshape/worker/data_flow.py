"""Follow the inputs' values through one call: the tables that they index, and the tests that are made on them."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any
from unittest import mock

import torch

from everyshape.internals.torch import Operator, storage_address
from everyshape.protocol.reference import TURN, DataTest, Lookup
from everyshape.worker import operators
from everyshape.worker.errors import calls_torch
from everyshape.worker.places import here, instruction_here

# The search tries the other side of each test, so their number is bounded.
_MOST_TESTS = 128
# Later turns of one branch count as this one.
_MOST_TURNS = 32
# A larger constant tensor in an equality test is data, and no list of special values.
_MOST_BOUNDS = 8
# These take only sizes from a tensor.
_SIZES_ONLY = ("new_", "zeros_like", "ones_like", "empty_like", "full_like")
_TO_PYTHON = ("local_scalar_dense", "is_nonzero", "equal", "allclose")
_SIZED_BY_DATA = ("nonzero", "masked_select", "unique", "repeat_interleave", "bincount", "nms", *_TO_PYTHON)
_LIMITS = ("clamp", "clamp_min", "clamp_max", "hardtanh", "threshold")
_ABOVE = {"eq": torch.eq, "ne": torch.eq, "isin": torch.eq, "gt": torch.gt, "le": torch.gt}
_EQUALITIES = ("eq", "ne", "isin")
_SPECIAL = {"isnan": math.nan, "nan_to_num": math.nan, "isinf": math.inf}
_COPIES = ("to_copy", "clone", "cat", "stack")
_WRITES = ("index_put", "index_copy", "scatter")
_ALONG_A_DIM = ("gather", "index_select", "index_add", "index_copy", "index_fill", "index_reduce")


class DataFlow:
    """Intercepts operators, and tracks which inputs each tensor is made from.

    `tests` has each comparison with a constant and each value that Python takes, under a key that holds for any call.
    The branch with the key `forced` is taken the other way.
    """

    def __init__(self, inputs: Mapping[str, torch.Tensor], forced: str | None = None) -> None:
        self._forced, self._counts = forced, collections.Counter[str]()
        # The inputs, and what is made from them element by element.
        self._plain = set(map(storage_address, inputs.values()))
        # For each tensor's storage, a digest of how it was computed. For each such digest, how its branch went.
        self._recipes = {storage_address(x): hash(name) for name, x in inputs.items()}
        self._answers: dict[int, bool] = {}
        self._unlike = itertools.count()
        self.tests: dict[str, DataTest] = {}
        self.lookups: list[Lookup] = []
        self.path, self.sized_by_data = 0, False
        self._largest = {
            name: int(x.long().max()) for name, x in inputs.items() if _is_index(x) and x.numel()
        }
        # For each tensor's storage, the integer inputs whose numbers it still holds, if moved or scaled.
        self._holds = {storage_address(inputs[name]): {name} for name in self._largest}
        # Each tensor is kept, so that its address is not used again.
        self._sources = {
            storage_address(x): (frozenset([name]), x) for name, x in inputs.items() if x.numel()
        }

    def __call__(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        name = operator.name
        sources = frozenset() if name.startswith(_SIZES_ONLY) else self.sources_of([arguments, keywords])
        self.path = hash((self.path, name))
        if sources:
            by_mask = name == "index" and any(i is not None and i.dtype == torch.bool for i in arguments[1])
            self.sized_by_data |= by_mask or name.startswith(_SIZED_BY_DATA)
            self._note_lookup(operator, arguments, keywords)
            self._note_thresholds(name, arguments, sources)
            self._note_special(name, arguments, sources)
        recipe = (
            hash((str(operator.function), self._spelt([arguments, [*keywords.items()]]))) if sources else 0
        )
        result = calls_torch(operator.function, *arguments, **keywords)
        if sources and name in _TO_PYTHON:
            if not isinstance(result, bool):
                # A number leaves torch here, and what Python then does with it cannot be seen.
                self._note("number", sources, None, set())
                return result
            # A test that was made before is no branch of its own: no input could take it the other way.
            if recipe not in self._answers:
                self._answers[recipe] = result != (
                    self._note("branch", sources, None, {result}) == self._forced
                )
            return self._answers[recipe]
        if sources:
            self.mark(result, sources)
            self._pass_numbers_on(name, arguments, result)
            for index, tensor in enumerate(() if operator.is_view else operators.tensors_in(result)):
                self._recipes[storage_address(tensor)] = hash((recipe, index))
            if operator.is_pointwise or name in _COPIES:
                is_plain = not self._plain.isdisjoint(map(storage_address, operators.tensors_in(arguments)))
                self._plain.update(map(storage_address, operators.tensors_in(result) if is_plain else ()))
        return result

    def mark(self, result: Any, sources: frozenset[str]) -> None:
        for tensor in operators.tensors_in(result):
            if tensor.numel():
                self._sources[storage_address(tensor)] = sources, tensor

    def watching_conversions(self) -> Any:
        """A context manager that sees values leave for numpy or a list, which calls no operator."""

        def watched(convert: Callable[..., Any]) -> Callable[..., Any]:
            def method(tensor: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
                if sources := self.sources_of(tensor):
                    self.sized_by_data = True
                    self._note("number", sources, None, set())
                return calls_torch(convert, tensor, *arguments, **keywords)

            return method

        methods = {name: watched(getattr(torch.Tensor, name)) for name in ("numpy", "tolist")}
        return mock.patch.multiple(torch.Tensor, **methods)  # type: ignore[call-overload]

    def sources_of(self, value: Any) -> frozenset[str]:
        found = (self._sources.get(storage_address(tensor)) for tensor in operators.tensors_in(value))
        return frozenset(name for entry in found if entry for name in entry[0])

    def _spelt(self, value: Any) -> Hashable:
        """The same for two arguments only if they are equal, whatever the inputs' values."""
        if isinstance(value, (list, tuple)):
            return tuple(map(self._spelt, value))
        if not isinstance(value, torch.Tensor):
            return repr(value)
        recipe = self._recipes.get(storage_address(value)) if value.layout == torch.strided else None
        if recipe is not None:
            return recipe, value.shape, value.stride(), value.storage_offset()
        return repr(value.tolist()) if value.dim() == 0 and not self.sources_of(value) else next(self._unlike)

    def _pass_numbers_on(self, name: str, arguments: Sequence[Any], result: Any) -> None:
        """A test of an id, or the row that it picks, no longer holds its number. So RoBERTa's positions do not."""
        indices = _indices_in(name, arguments).values()
        operands = [x for x in operators.tensors_in(arguments) if not any(x is index for index in indices)]
        held = set().union(*(self._holds.get(storage_address(x), ()) for x in operands))
        for tensor in operators.tensors_in(result) if held else ():
            if tensor.dtype != torch.bool and tensor.numel():
                self._holds[storage_address(tensor)] = held

    def _note_lookup(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        name, table = operator.name, arguments[0] if arguments else None
        for dim, index in _indices_in(name, arguments).items():
            sources = self._holds.get(storage_address(index), ()) if _is_index(index) else ()
            if len(sources) == 1 and index.numel() and table is not None and table.dim():
                (source,) = sources
                # The model may add an offset, as for positions that start after the padding.
                offset = int(index.long().max()) - self._largest[source]
                adds = any(operator.argument(word, arguments, keywords) for word in ("accumulate", "reduce"))
                self.lookups.append(
                    Lookup(source, table.shape[dim] - max(offset, 0), name in _WRITES and not adds)
                )

    def _note_thresholds(self, name: str, arguments: Sequence[Any], sources: frozenset[str]) -> None:
        if name in (*operators.COMPARISONS, "isin") and not self.sources_of(arguments[0]):
            arguments = arguments[::-1]
        if name not in (*operators.COMPARISONS, *_LIMITS, "isin") or not isinstance(
            arguments[0], torch.Tensor
        ):
            return
        if arguments[0].dtype == torch.bool or arguments[0].is_complex() or not arguments[0].numel():
            return
        for given in arguments[1 : 2 if name == "threshold" else 3]:
            for bound in self._constants_in(given, _MOST_BOUNDS if name in _EQUALITIES else 1):
                margins = arguments[0].double() - bound
                above = _ABOVE.get(name, torch.ge)(margins, 0)
                sides = {side for side, seen in ((True, above.any()), (False, (~above).any())) if seen}
                self._note("threshold", sources, bound, sides, float(margins.max()), name in _EQUALITIES)

    def _note_special(self, name: str, arguments: Sequence[Any], sources: frozenset[str]) -> None:
        """A test of an input for NaN shows that it is given some. Deep in a model, such a test is only a guard."""
        value = arguments[0]
        is_own = name in _EQUALITIES and arguments[1] is value
        if (
            (name in _SPECIAL or is_own)
            and operators.is_float(value)
            and storage_address(value) in self._plain
        ):
            bound = _SPECIAL.get(name, math.nan)
            is_met = bool((value.isnan() if math.isnan(bound) else value.isinf()).any())
            self._note("threshold", sources, bound, {False, is_met}, None, True)

    def _constants_in(self, value: Any, most: int) -> list[float]:
        if isinstance(value, torch.Tensor):
            is_constant = value.numel() <= most and not self.sources_of(value)
            value = value.flatten().tolist() if is_constant else []
        numbers = value if isinstance(value, list) else [value]
        return [number for number in numbers if type(number) in (int, float) and math.isfinite(number)]

    def _note(
        self,
        kind: Any,
        sources: frozenset[str],
        bound: float | None,
        sides: set[bool],
        margin: float | None = None,
        is_equality: bool = False,
    ) -> str:
        place = here({})
        key = f"{place.file}:{place.line}:{instruction_here()} {kind} {bound} {sorted(sources)}"
        if kind == "branch":
            # In a loop over experts, each turn is a branch of its own.
            self._counts[key] += 1
            key += f"{TURN}{min(self._counts[key], _MOST_TURNS)}"
        if key in self.tests:
            self.tests[key].sides.update(sides)
        elif len(self.tests) < _MOST_TESTS:
            self.tests[key] = DataTest(kind, place, sorted(sources), bound, sides, margin, is_equality)
        return key


def _indices_in(name: str, arguments: Sequence[Any]) -> dict[int, Any]:
    """The operands that index an operator's first one, by their dims."""
    if name.startswith("embedding"):
        return {0: arguments[1]}
    if name in ("index", "index_put"):
        return dict(enumerate(arguments[1]))
    return {arguments[1]: arguments[2]} if name in _ALONG_A_DIM or name.startswith("scatter") else {}


def _is_index(tensor: object) -> bool:
    return isinstance(tensor, torch.Tensor) and str(tensor.dtype).endswith(("int16", "int32", "int64"))
