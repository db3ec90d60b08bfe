"""Keep sizes dynamic through `len()`, `int()`, `math.ceil` and the like, and through branches that pick numbers.

The model's source is compiled again, so that whatever would turn a size into a plain number calls a `Keeper`.
"""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import gc
import itertools
import linecache
import math
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np
import onnx
import torch

from everyshape.internals.torch import unscripted
from everyshape.protocol.repair import CONTROL_FLOW
from everyshape.remedies.base import Call, Proceed, Remedy
from everyshape.remedies.control_flow.folding import fold
from everyshape.remedies.control_flow.lists import holds_items, length_of
from everyshape.remedies.control_flow.numbers import is_symbol
from everyshape.remedies.control_flow.syntax import FLOW, with_flow
from everyshape.remedies.control_flow.tracing import Flow
from everyshape.remedies.rewrites.table import has_size, is_size, is_traced_number, is_tracing
from everyshape.remedies.sites import Sites, function_name, is_rewritable
from everyshape.spec.parsing import parse_module
from everyshape.worker.calls import ExampleCall
from everyshape.worker.state import InitialState

# The global under which rewritten code finds its keeper.
KEEPER = "_everyshape_keeper"
# The functions that would turn a dynamic size into a plain number.
CONVERSIONS = frozenset(
    {"len", "int", "float", "min", "max", "round", "ceil", "floor", "sqrt", "log", "log2", "prod", "divmod"}
)
# Syntax without side effects, so that both sides of a branch made of it can be run.
_ARITHMETIC = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Tuple, ast.IfExp),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)
_Values = dict[str, ast.expr]

_NAMES = frozenset({*CONVERSIONS, "sum", "branch", "script_if_tracing"})
_SYMBOLIC_NUMBERS = tuple(getattr(torch, name) for name in ("SymInt", "SymFloat") if hasattr(torch, name))


class KeepSymbolic(Remedy):
    """`KeepSymbolic(len=["Net.forward"])` acts on `len` in that function, and `KeepSymbolic()` on everything.

    During the export, the functions run code that is compiled from their source with those places changed.
    """

    has_flow = False

    def __init__(self, **functions: Sequence[str]) -> None:
        self._functions = functions

    def export(self, call: Call, proceed: Proceed) -> onnx.ModelProto:
        sites = Sites("KeepSymbolic", self._functions, {*_NAMES, *(CONTROL_FLOW if self.has_flow else ())})
        wanted = {name for names in self._functions.values() for name in names}
        helpers = {KEEPER: Keeper(sites), **({FLOW: Flow(sites)} if self.has_flow else {})}
        with contextlib.ExitStack() as undo:
            for file, functions in _functions_in(_files_run_by(call)).items():
                functions = [f for f in functions if not wanted or function_name(f.__code__) in wanted]
                if functions:
                    undo.enter_context(_rewritten(file, functions, helpers))
            graph = proceed(call)
        sites.require_all_made()
        return graph


class KeepControlFlow(KeepSymbolic):
    """The same, and `If=[...]` and `Loop=[...]` turn the branches and loops of those functions into such nodes.

    That is done where the test or the count is a size or a tensor. Under dynamo it takes torch 2.9 or later.
    """

    has_flow = True

    def export(self, call: Call, proceed: Proceed) -> onnx.ModelProto:
        # dynamo's optimiser would go by the shapes of one turn and one side.
        graph = super().export(call.with_options(optimize=False) if call.is_dynamo else call, proceed)
        fold(graph)
        if not (call.is_dynamo and call.options.get("optimize", True)):
            return graph
        from onnxscript.optimizer import optimize

        return optimize(graph)


def _files_run_by(call: Call) -> set[str]:
    files: set[str] = set()

    def note(frame: FrameType, event: str, argument: Any) -> None:
        files.add(frame.f_code.co_filename)

    example = ExampleCall(call.model, call.args, call.kwargs)
    args, kwargs = example.filled({path: tensor.clone() for path, tensor in example.tensors().items()}, {})
    with contextlib.ExitStack() as undo, torch.no_grad():
        undo.callback(InitialState(call.model).restore)
        undo.callback(sys.setprofile, sys.getprofile())
        sys.setprofile(note)
        call.model(*args, **kwargs)
    return set(filter(is_rewritable, files))


def _functions_in(files: set[str]) -> dict[str, list[FunctionType]]:
    found: dict[str, list[FunctionType]] = {}
    is_frozen = gc.get_freeze_count()
    gc.unfreeze()  # The objects that a fork server has frozen are not listed.
    objects = gc.get_objects()
    if is_frozen:
        gc.freeze()
    for each in objects:
        if type(each) is FunctionType and each.__code__.co_filename in files:
            found.setdefault(each.__code__.co_filename, []).append(each)
    return found


@contextlib.contextmanager
def _rewritten(file: str, functions: list[FunctionType], helpers: Mapping[str, object]) -> Iterator[None]:
    namespaces = {id(function.__globals__): function.__globals__ for function in functions}.values()
    scripted = {
        n for names in namespaces for n, v in names.items() if type(v) is FunctionType and unscripted(v)
    }
    codes = rewritten_code(file, scripted, FLOW in helpers)
    with contextlib.ExitStack() as undo:
        for names, name in itertools.product(namespaces, helpers):
            names[name] = helpers[name]
            undo.callback(names.pop, name, None)
        for function in functions:
            old = function.__code__
            new = codes.get((old.co_name, old.co_firstlineno))
            if new and new.co_freevars == old.co_freevars:
                undo.callback(setattr, function, "__code__", old)
                function.__code__ = new
        yield


def rewritten_code(
    file: str, scripted: Collection[str], has_flow: bool = False
) -> dict[tuple[str, int], CodeType]:
    """The code of each function in a file by its name and first line. `scripted` are globals to call unscripted."""
    tree = _Rewriter(scripted, has_flow).visit(parse_module("".join(linecache.getlines(file))))
    module = compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)
    found: dict[tuple[str, int], list[CodeType]] = {}
    for code in _within(module):
        found.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return {key: codes[0] for key, codes in found.items() if len(codes) == 1}


def _within(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _within(inner)


class _Rewriter(ast.NodeTransformer):
    """Conversions, and the branches that only compute values, become calls of the keeper."""

    def __init__(self, scripted: Collection[str], has_flow: bool) -> None:
        self._scripted, self._has_flow = scripted, has_flow

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.generic_visit(node)
        return with_flow(ast.fix_missing_locations(node)) if self._has_flow else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = getattr(node.func, "id", None) if self._has_flow else None
        # These take all that a generator gives, so a list will do, of which a Loop can be made.
        if (
            name in ("tuple", "list", "sum")
            and node.args
            and isinstance(given := node.args[0], ast.GeneratorExp)
        ):
            node.args[0] = ast.copy_location(ast.ListComp(given.elt, given.generators), given)
        is_ours = _is_conversion(node) or name == "sum" or getattr(node.func, "id", None) in self._scripted
        self.generic_visit(node)
        if is_ours:
            node.func = ast.copy_location(_ask("instead_of", node.func), node.func)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        is_remainder = isinstance(node.op, ast.Mod)
        return ast.copy_location(_ask("remainder", node.left, node.right), node) if is_remainder else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        is_arithmetic = _is_arithmetic(node.body) and _is_arithmetic(node.orelse)
        self.generic_visit(node)
        picked = _ask("pick", node.test, _later(node.body), _later(node.orelse))
        return ast.copy_location(picked, node) if is_arithmetic and not self._has_flow else node

    def visit_If(self, node: ast.If) -> ast.AST:
        """`if t: a = 1` becomes `if is_open(held := t): a = pick(held, ...)`, and else stays as it was."""
        held = ast.Name(f"_test_at_{node.lineno}", ast.Load())
        values = _values_after([ast.If(held, node.body, node.orelse)], {})
        picks = [ast.copy_location(copy.deepcopy(value), node) for value in (values or {}).values()]
        self.generic_visit(node)
        if not values or self._has_flow:
            return node
        names = ast.Tuple([ast.Name(name, ast.Store()) for name in values], ast.Store())
        assign = ast.Assign([names], self.visit(ast.Tuple(picks, ast.Load())), lineno=node.lineno)
        test, node.test = _ask("is_open", ast.NamedExpr(ast.Name(held.id, ast.Store()), node.test)), held
        return ast.copy_location(ast.If(test, [ast.copy_location(assign, node)], [node]), node)


def _values_after(statements: Sequence[ast.stmt], before: Mapping[str, ast.expr]) -> _Values | None:
    """What statements leave in each name, in terms of what the names held. None unless they only compute."""
    values = dict(before)
    for statement in statements:
        if isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
            value = ast.BinOp(ast.Name(statement.target.id, ast.Load()), statement.op, statement.value)
            statement = ast.Assign([statement.target], value, lineno=statement.lineno)
        if isinstance(statement, ast.If) and _is_arithmetic(statement.test):
            sides = _values_after(statement.body, values), _values_after(statement.orelse, values)
            if sides[0] is None or sides[1] is None:
                return None
            test = _substituted(statement.test, values)
            for name in {**sides[0], **sides[1]}:
                one, other = (
                    side.get(name, ast.Name(name, ast.Load())) for side in sides if side is not None
                )
                values[name] = one if one is other else ast.IfExp(test, one, other)
        elif isinstance(statement, ast.Assign) and _is_arithmetic(statement.value):
            if len(statement.targets) > 1 or not isinstance(statement.targets[0], ast.Name):
                return None
            values[statement.targets[0].id] = _substituted(statement.value, values)
        else:
            return None
    return values


def _substituted(expression: ast.expr, values: Mapping[str, ast.expr]) -> ast.expr:
    class Substitution(ast.NodeTransformer):
        """Replaces each name with its value."""

        def visit_Name(self, node: ast.Name) -> ast.AST:
            return copy.deepcopy(values.get(node.id, node))

    changed: ast.expr = Substitution().visit(copy.deepcopy(expression))
    return changed


def _is_arithmetic(expression: ast.expr) -> bool:
    return all(isinstance(node, _ARITHMETIC) or _is_conversion(node) for node in ast.walk(expression))


def _is_conversion(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or node.keywords:
        return False
    return getattr(node.func, "id", getattr(node.func, "attr", None)) in CONVERSIONS


def _ask(method: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(KEEPER, ast.Load()), method, ast.Load()), list(arguments), [])


def _later(expression: ast.expr) -> ast.Lambda:
    no_arguments = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
    return ast.Lambda(no_arguments, expression)


def _is_number(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return is_tracing() and value.dim() == 0 and value.dtype != torch.bool
    return type(value) in (int, float, *_SYMBOLIC_NUMBERS)


def _as_tensors(*numbers: Any) -> list[torch.Tensor]:
    tensors = [number if torch.is_tensor(number) else torch.tensor(number) for number in numbers]
    dtype = functools.reduce(torch.promote_types, (tensor.dtype for tensor in tensors))
    return [tensor.to(dtype) for tensor in tensors]


def _choose(test: Any, one: Any, other: Any) -> Any:
    if isinstance(test, torch.Tensor):
        return torch.where(test.reshape(()).bool(), *_as_tensors(one, other))
    taken = torch.sym_ite(test if isinstance(test, torch.SymBool) else test != 0, 1, 0)  # type: ignore[no-untyped-call]
    return taken * one + (1 - taken) * other


def _extreme(is_better: Callable[[Any, Any], Any], *numbers: Any) -> Any:
    return functools.reduce(lambda a, b: torch.where(is_better(a, b), a, b), _as_tensors(*numbers))


def _whole(rounding: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda number: (rounding(number) if number.is_floating_point() else number).long()


# What stands for each function under the tracer, and under dynamo where that does not follow it by itself.
_TRACED: dict[Any, Callable[..., Any]] = {
    int: torch.Tensor.long,
    float: torch.Tensor.float,
    round: _whole(torch.round),
    math.ceil: _whole(torch.ceil),
    math.floor: _whole(torch.floor),
    np.ceil: lambda number: number.float().ceil(),
    np.floor: lambda number: number.float().floor(),
    **dict.fromkeys((math.sqrt, np.sqrt), lambda number: number.float().sqrt()),
    **dict.fromkeys((math.log, np.log), lambda number: number.float().log()),
    # ONNX divides two logarithms, which in float32 puts some powers of two beside their exponent.
    **dict.fromkeys((math.log2, np.log2), lambda number: (number.double().log() / math.log(2)).float()),
}
_SYMBOLIC: dict[Any, Callable[..., Any]] = {
    int: lambda number: torch.sym_int(number),  # type: ignore[no-untyped-call]
    float: lambda number: torch.sym_float(number),  # type: ignore[no-untyped-call]
    np.ceil: lambda number: _SYMBOLIC[float](math.ceil(number)),
    np.floor: lambda number: _SYMBOLIC[float](math.floor(number)),
    **dict.fromkeys((math.sqrt, np.sqrt), lambda number: _SYMBOLIC[float](number) ** 0.5),
}


def _kept(function: Any, arguments: tuple[Any, ...]) -> Callable[[], Any] | None:
    """A replacement for a call that would freeze a size, or None where the call freezes none."""
    if function in (min, max):
        if len(arguments) > 1 and all(map(_is_number, arguments)) and any(map(torch.is_tensor, arguments)):
            return lambda: _extreme(torch.lt if function is min else torch.gt, *arguments)
    elif function is divmod and has_size(arguments):
        return lambda: (arguments[0] // arguments[1], arguments[0] % arguments[1])
    elif len(arguments) == 1:
        (value,) = arguments
        if function in (len, sum) and holds_items(value):
            return lambda: length_of(value) if function is len else torch.stack(value).sum(0)
        if function is len and isinstance(value, torch.Tensor) and value.dim():
            return None if type(value.shape[0]) is int else lambda: value.shape[0]
        if function is np.prod and isinstance(value, (tuple, list)) and has_size(value):
            return lambda: math.prod(value)
        if function in _TRACED and is_traced_number(value):
            return lambda: _TRACED[function](value.reshape(()) if value.dim() else value)
        if function in _SYMBOLIC and is_symbol(value):
            return lambda: _SYMBOLIC[function](value)
    return None


class Keeper:
    """What rewritten code calls. A method acts as the original code did, except on a dynamic size at a chosen site."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites

    def instead_of(self, function: Any) -> Any:
        if unscripted(function):
            if is_tracing() and self._changes("script_if_tracing"):
                return unscripted(function)
            return function
        # Under dynamo, torch has put wrappers of its own in the place of some.
        forms = (function, getattr(function, "__wrapped__", None))
        known = (len, sum, min, max, divmod, np.prod, *_TRACED)
        plain = next((form for form in forms if any(form is each for each in known)), None)
        if plain is None:
            return function

        def call(*arguments: Any) -> Any:
            kept = _kept(plain, arguments)
            return kept() if kept and self._changes(plain.__name__) else function(*arguments)

        return call

    def remainder(self, left: Any, right: Any) -> Any:
        """`left % right`, but a constant 0 for a size modulo 1, so that a runtime can fuse such padding into a Conv."""
        return 0 if type(right) is int and right == 1 and is_size(left) else left % right

    def is_open(self, test: Any) -> bool:
        return (is_traced_number(test) or is_symbol(test)) and self._sites.here("branch") is not None

    def pick(self, test: Any, one: Callable[[], Any], other: Callable[[], Any]) -> Any:
        """`one() if test else other()`, with both sides in the graph where they are numbers."""
        if self.is_open(test):
            try:
                sides = one(), other()
            except (NameError, ArithmeticError, LookupError, AttributeError, TypeError, RuntimeError):
                return _taken(test, one, other)  # The test was there to keep one side from running.
            if all(map(_is_number, sides)) and self._changes("branch"):
                return _choose(test, *sides)
        return one() if test else other()

    def _changes(self, name: str) -> bool:
        change = self._sites.here(name)
        if change:
            self._sites.made(change)
        return change is not None


def _taken(test: Any, one: Callable[[], Any], other: Callable[[], Any]) -> Any:
    try:
        return one() if test else other()
    except NameError:  # Only the other side gives this name a value, and only there is it read.
        return None
