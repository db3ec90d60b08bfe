"""The dynamo exporter, with each dim declared as `Dim(name, min, max)`, and the guards of the program it captures."""

from __future__ import annotations

import builtins
import contextlib
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import sympy
import torch

from everyshape.internals import torch as internals
from everyshape.protocol.errors import LibraryError
from everyshape.protocol.exporter import AxisRange, SizeGuards
from everyshape.protocol.place import Place
from everyshape.protocol.tensor import Tensors
from everyshape.sources.user_code import is_model_code
from everyshape.spec.expression import Expression
from everyshape.worker.errors import library_call
from everyshape.worker.exporters.base import ExporterService
from everyshape.worker.server import rare_collections
from everyshape.worker.spelling import spell

# How to declare an axis that is dynamic, and no multiple of one dim.
_UNNAMED = "DYNAMIC" if hasattr(torch.export.Dim, "DYNAMIC") else "AUTO"


class Service(ExporterService):
    """`torch.onnx.export(..., dynamic_shapes=, dynamo=True)`."""

    lowest_default_opset = 18
    _program: Any = None
    _unnamed = _UNNAMED

    @classmethod
    def trial_options(cls) -> dict[str, Any]:
        shapes = ({0: torch.export.Dim("batch", min=1, max=8)},)
        return {"dynamo": True, "opset_version": cls.lowest_default_opset, "dynamic_shapes": shapes}

    @classmethod
    def warm_up(cls) -> None:
        internals.share_operator_registry()
        super().warm_up()

    @rare_collections()
    def write(self, path: str, optimize: bool, with_sources: bool) -> SizeGuards:
        internals.list_composite_operators_once()
        leaves = self.model.leaves(self.example)
        options = {"input_names": self.model.names, "opset_version": self.opset, "dynamo": True}
        if not optimize and self._program is not None:
            with library_call():
                torch.onnx.export(self._program, leaves, path, optimize=False, **options)  # type: ignore[arg-type]
            return SizeGuards()
        options.update(self.declare_dims())
        if not optimize:
            options["optimize"] = False
        with library_call():
            exported = torch.onnx.export(self.module, leaves, path, **options)  # type: ignore[arg-type]
        self._program = program = getattr(exported, "exported_program", None)
        if program is None:
            return SizeGuards()
        axes = [[axis.text for axis in tensor.shape] for tensor in self.model.signature.inputs.values()]
        return SizeGuards(
            _assumed_ranges(program, self.model.names),
            _spelled_guards(program, axes),
            _guard_constants(program),
        )

    def capture(self) -> Callable[..., Any]:
        if self._program is None:
            self._program = self._capture_as_exported() or self._capture_loosely()
        with library_call():
            module: Callable[..., Any] = self._program.module()
        return module

    def find_broken_guards(self, inputs: Tensors) -> list[Place]:
        """Name the lines of the model behind the assumptions that these inputs break."""
        shapes = [inputs[name].array.shape for name in self.model.names]
        lines = [] if self._program is None else list(_broken_guards(self._program, shapes))
        if not lines:
            # Where a declared dim cannot be kept, the exporter starts again with it fixed, and the guard is lost.
            with contextlib.suppress(LibraryError):
                lines = list(_broken_guards(self._capture_loosely(), shapes))
        return [Place.at(line) for line in dict.fromkeys(lines)]

    def declare_dims(self) -> dict[str, Any]:
        return {"dynamic_shapes": self._dynamic_shapes()}

    def describe_arguments(self) -> str:
        def spell(axis: Expression) -> str:
            linear = self._linear(axis)
            if linear is None:
                return f"torch.export.Dim.{self._unnamed}"
            name, slope, offset = linear
            low, high = self.model.signature.domain.ranges[name]
            root = f"torch.export.Dim({self._symbols()[name]!r}, min={low}, max={high})"
            scaled = root if slope == 1 else f"{slope} * {root}"
            return f"{scaled} {offset:+}" if offset else scaled

        each = ["{" + ", ".join(f"{i}: {spell(axis)}" for i, axis in axes) + "}" for axes in self._axes()]
        shapes = f"({', '.join(each)},)"
        if self._takes_varargs():
            shapes = f"({shapes},)"
        return f"dynamic_shapes={shapes}, dynamo=True"

    def _capture_as_exported(self) -> Any:
        """The exporter's own program, for which it relaxes torch.export in ways that differ by version."""
        leaves, dims = self.model.leaves(self.example), self.declare_dims()
        with contextlib.suppress(LibraryError), library_call():
            return torch.onnx.export(
                self.module, leaves, dynamo=True, optimize=False, **dims
            ).exported_program  # type: ignore[union-attr]
        return None

    def _capture_loosely(self) -> Any:
        leaves, shapes = self.model.leaves(self.example), self._dynamic_shapes(loose=True)
        with library_call():
            return torch.export.export(self.module, leaves, dynamic_shapes=shapes, strict=False)

    def _axes(self) -> Iterator[list[tuple[int, Expression]]]:
        for tensor in self.model.signature.inputs.values():
            yield [(index, axis) for index, axis in enumerate(tensor.shape) if self.is_dynamic(axis)]

    def _linear(self, axis: Expression) -> tuple[str, int, int] | None:
        """The axis as a derived dim, `a*k + b`, or None where it is left to torch."""

        def derivable(each: Expression) -> bool:
            return each.linear() is not None and each(self.model.signature.domain.lowest) >= 0

        # torch 2.5 has only AUTO, and refuses it beside named dims.
        together = [other for axes in self._axes() for _, other in axes] if _UNNAMED == "AUTO" else [axis]
        return axis.linear() if all(map(derivable, together)) else None

    def _symbols(self) -> dict[str, str]:
        """The name to give torch for each dim. sympy parses derived dims, and takes S, N or gamma for its own."""
        symbols = {name: name for name in self.model.signature.domain.ranges}
        derived = [axis for axes in self._axes() for _, axis in axes if not axis.text.isidentifier()]
        for name in {name for axis in derived for name in axis.names}:
            if hasattr(sympy, name) or hasattr(builtins, name):
                symbols[name] = next(
                    free for n in itertools.count(1) if (free := name + "_" * n) not in symbols
                )
        return symbols

    def _takes_varargs(self) -> bool:
        if isinstance(self.module, torch.jit.ScriptModule):
            return False
        first = next(iter(inspect.signature(self.module.forward).parameters.values()))
        return first.kind is first.VAR_POSITIONAL

    def _dynamic_shapes(self, loose: bool = False) -> tuple[Any, ...]:
        """The `dynamic_shapes` argument. With `loose`, dims are left to torch, as when a range cannot be kept."""
        domain = self.model.signature.domain
        symbols = self._symbols()
        roots = {
            n: torch.export.Dim(symbols[n], min=domain.lowest[n], max=domain.highest[n])
            for n in domain.dynamic
        }

        def declare(axis: Expression) -> Any:
            linear = self._linear(axis)
            if loose or linear is None:
                return getattr(torch.export.Dim, "AUTO" if loose else self._unnamed)
            name, slope, offset = linear
            dim = roots[name] if slope == 1 else slope * roots[name]
            if offset < 0:
                return dim - abs(offset)
            return dim + offset if offset else dim

        shapes = tuple({index: declare(axis) for index, axis in axes} for axes in self._axes())
        return (shapes,) if self._takes_varargs() else shapes


def _assumed_ranges(program: Any, names: Sequence[str]) -> list[AxisRange]:
    ranges = []
    for name, shape in zip(names, _input_shapes(program)):
        for axis, size in enumerate(shape):
            span = program.range_constraints.get(internals.expression_of(size))
            if span is not None and span.lower.is_Integer:
                high = int(span.upper) if span.upper.is_Integer else None
                ranges.append(AxisRange(name, axis, int(span.lower), high))
    return ranges


def _guard_constants(program: Any) -> list[int]:
    text = " ".join(map(str, internals.guards_of(program)))
    return list(dict.fromkeys(int(number) for number in re.findall(r"(?<![\w.])\d{1,9}\b", text)))


def _spelled_guards(program: Any, axes: Sequence[Sequence[str]]) -> list[str]:
    """The guards that the spec language can express, given the text of each axis of each input."""
    texts, guards = (
        _by_symbol(program, axes),
        [*internals.guards_of(program), *internals.deferred_asserts_of(program)],
    )
    return list(dict.fromkeys(filter(None, (spell(guard, texts) for guard in guards))))


def _broken_guards(program: Any, shapes: Sequence[Sequence[int]]) -> Iterator[tuple[str, int]]:
    sizes = _by_symbol(program, shapes)
    for guard, lines in internals.guard_sources(program):
        try:
            holds = guard.subs(sizes)
        except (ArithmeticError, TypeError, ValueError):
            continue
        if not holds.free_symbols and not holds:
            for ending, line in lines:
                if (file := _full_path(ending)) and is_model_code(file):
                    yield file, line
                    break


def _by_symbol(program: Any, per_axis: Sequence[Sequence[Any]]) -> dict[Any, Any]:
    values = {}
    for declared, given in zip(_input_shapes(program), per_axis):
        for size, value in zip(declared, given):
            if (symbol := internals.first_symbol_of(size)) is not None:
                values[symbol] = value
    return values


def _full_path(ending: str) -> str | None:
    """The imported file with this ending. torch cuts off what a name shares with its own, even within a folder's."""
    files = (
        vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType
    )
    fitting = [file for file in files if isinstance(file, str) and file.endswith(ending)]
    return min(fitting, key=len, default=None)


def _input_shapes(program: Any) -> list[Any]:
    values = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    return [getattr(values.get(name), "shape", ()) for name in program.graph_signature.user_inputs]
