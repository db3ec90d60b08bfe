"""Compile a file anew, so that what would turn a size into a plain number goes through a `Keeper`."""

from __future__ import annotations

import ast
import copy
import linecache
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import CodeType

from everyshape.spec.parsing import parse_module

# The global under which rewritten code finds its keeper.
KEEPER = "_everyshape_keeper"
CONVERSIONS = frozenset(
    {"len", "int", "float", "min", "max", "round", "ceil", "floor", "sqrt", "log", "log2", "prod", "divmod"}
)
_ARITHMETIC = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Tuple, ast.IfExp),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)
_Values = dict[str, ast.expr]


def rewritten_code(file: str, scripted: Collection[str]) -> dict[tuple[str, int], CodeType]:
    """The code of each function in a file by its name and first line. `scripted` are globals to call unscripted."""
    tree = _Rewriter(scripted).visit(parse_module("".join(linecache.getlines(file))))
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

    def __init__(self, scripted: Collection[str]) -> None:
        self._scripted = scripted

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_ours = _is_conversion(node) or (isinstance(node.func, ast.Name) and node.func.id in self._scripted)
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
        return ast.copy_location(picked, node) if is_arithmetic else node

    def visit_If(self, node: ast.If) -> ast.AST:
        """`if t: a = 1` becomes `if is_open(held := t): a = pick(held, ...)`, and else stays as it was."""
        held = ast.Name(f"_test_at_{node.lineno}", ast.Load())
        values = _values_after([ast.If(held, node.body, node.orelse)], {})
        picks = [ast.copy_location(copy.deepcopy(value), node) for value in (values or {}).values()]
        self.generic_visit(node)
        if not values:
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
        """Each name gives way to its value."""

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
