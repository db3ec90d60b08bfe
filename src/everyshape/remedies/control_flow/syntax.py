"""Rewrite a function's branches and loops as calls of `tracing.Flow`. On plain values the result acts as before."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

# The global under which rewritten code finds its `Flow`.
FLOW = "_everyshape_flow"
_RESULT, _RETURNED, _ITEMS = "_everyshape_result", "_everyshape_returned", "_everyshape_items"
_SCOPES = (
    ast.FunctionDef,
    ast.AsyncFunctionDef,
    ast.Lambda,
    ast.ClassDef,
    ast.ListComp,
    ast.SetComp,
    ast.DictComp,
    ast.GeneratorExp,
)
_JUMPS = (ast.Return, ast.Break, ast.Continue)
_UNSUPPORTED = (ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal)
_GROWING = ("append", "extend", "update")
# What makes something to loop over from a tensor or a size.
_ITERATORS = ("range", "enumerate", "zip", "reversed", "split", "unbind")
# Python allows 20 nested blocks, and each branch or loop becomes two.
_DEEPEST = 8


def with_flow(function: ast.FunctionDef) -> ast.FunctionDef:
    """The function as it is, where it has something that cannot be rewritten."""
    nodes = list(_own_nodes(function.body))
    if any(map(_is_unsupported, nodes)) or not any(
        isinstance(n, (ast.If, ast.IfExp, ast.For, ast.While, ast.ListComp)) for n in nodes
    ):
        return function
    local = _changed_by(function.body)[0] | {
        each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)
    }
    statements = _Jumps(copy.deepcopy(function)).removed()
    if _depth(statements) > _DEEPEST:
        return function
    blocks = _Blocks(local)
    function.body = [each for statement in statements for each in _listed(blocks.visit(statement))]
    return function


def _own_nodes(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """These and all within them, but for what has a scope of its own."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from _own_nodes(list(ast.iter_child_nodes(node)))


def _is_unsupported(node: ast.AST) -> bool:
    if isinstance(node, (ast.For, ast.While)):
        return bool(node.orelse)
    # A jump out of a `try` or a `match` also skips a part of that.
    is_other_block = isinstance(node, ast.stmt) and not isinstance(
        node, (ast.If, ast.With, *_JUMPS, *_SCOPES)
    )
    return isinstance(node, _UNSUPPORTED) or (is_other_block and _jumps(node))


def _jumps(node: ast.AST) -> bool:
    return any(isinstance(each, _JUMPS) for each in _own_nodes([node]))


def _depth(statements: Sequence[ast.AST]) -> int:
    inner = (
        1 + _depth(list(ast.iter_child_nodes(each)))
        for each in statements
        if hasattr(each, "body") and not isinstance(each, (ast.expr, *_SCOPES))
    )
    return max(inner, default=0)


def _listed(visited: Any) -> list[ast.stmt]:
    return visited if isinstance(visited, list) else [visited]


def _code(source: str, at: ast.AST, **parts: Any) -> list[ast.stmt]:
    """Statements on the line of a node. Each name in `parts` stands for an expression, or for a list of statements."""

    class Filling(ast.NodeTransformer):
        """Puts the parts in."""

        def visit_Expr(self, node: ast.Expr) -> Any:
            part = parts.get(getattr(node.value, "id", ""))
            return (
                (part or [ast.copy_location(ast.Pass(), at)])
                if isinstance(part, list)
                else self.generic_visit(node)
            )

        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id, node)

    module = ast.parse(source)
    line = vars(at)["lineno"]
    for node in ast.walk(module):
        vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return list(Filling().visit(module).body)


def _expression(source: str, at: ast.AST, **parts: ast.expr) -> ast.expr:
    (statement,) = _code(source, at, **parts)
    assert isinstance(statement, ast.Expr)
    return statement.value


class _Jumps:
    """Replaces `return`, `break` and `continue` by flags, which a graph can hold as it holds any value.

    A loop that may stop early gets the name of its flag as `stop`.
    """

    def __init__(self, function: ast.FunctionDef) -> None:
        self._function, self._numbers = function, itertools.count()

    def removed(self) -> list[ast.stmt]:
        body, last = self._function.body, self._function.body[-1]
        returns_early = any(isinstance(each, ast.Return) and each is not last for each in _own_nodes(body))
        if not returns_early:
            return [
                *self._block(body[:-1], ()),
                *([last] if isinstance(last, ast.Return) else self._block([last], ())),
            ]
        start = _code(f"{_RESULT}, {_RETURNED} = None, False", body[0])
        return [*start, *self._block(body, ()), *_code(f"return {_RESULT}", last)]

    def _block(self, statements: Sequence[ast.stmt], loops: tuple[int, ...]) -> list[ast.stmt]:
        """What follows a statement that may jump runs only where that has not."""
        flag = f"_everyshape_skip_{loops[-1]}" if loops else _RETURNED
        groups: list[list[ast.stmt]] = [[]]
        for statement in statements:
            may_jump = self._leaves(statement)
            groups[-1] += self._statement(statement, loops)
            groups += [[]] if may_jump else []
        guarded = (_code(f"if not {flag}:\n BODY", group[0], BODY=group) for group in groups[1:] if group)
        return [*groups[0], *itertools.chain(*guarded)]

    def _leaves(self, statement: ast.stmt) -> bool:
        if isinstance(statement, (ast.For, ast.While)):
            return any(isinstance(each, ast.Return) for each in _own_nodes([statement]))
        inner = (each for each in ast.iter_child_nodes(statement) if isinstance(each, ast.stmt))
        return isinstance(statement, _JUMPS) or (
            not isinstance(statement, _SCOPES) and any(map(self._leaves, inner))
        )

    def _statement(self, node: ast.stmt, loops: tuple[int, ...]) -> list[ast.stmt]:
        if isinstance(node, _JUMPS):
            left = loops if isinstance(node, ast.Return) else loops[-1:]
            flags = [f"_everyshape_skip_{number}" for number in left]
            flags += [f"_everyshape_stop_{number}" for number in left if not isinstance(node, ast.Continue)]
            if not isinstance(node, ast.Return):
                return _code(f"{' = '.join(flags)} = True", node)
            value = node.value or _expression("None", node)
            return _code(f"{_RESULT} = VALUE\n{' = '.join([*flags, _RETURNED])} = True", node, VALUE=value)
        if isinstance(node, (ast.For, ast.While)):
            return self._loop(node, loops)
        if isinstance(node, (ast.If, ast.With)):
            node.body = self._block(node.body, loops)
        if isinstance(node, ast.If):
            node.orelse = self._block(node.orelse, loops)
        return [node]

    def _loop(self, node: ast.For | ast.While, loops: tuple[int, ...]) -> list[ast.stmt]:
        number, has_jumps = next(self._numbers), _jumps(node)
        stop, body = f"_everyshape_stop_{number}", self._block(node.body, (*loops, number))
        if isinstance(node, ast.For) and not has_jumps:
            node.body = body
            return [node]
        body = [*_code(f"_everyshape_skip_{number} = False", node), *body]
        if isinstance(node, ast.For):
            node.body = body
            vars(node)["stop"] = stop
            return [*_code(f"{stop} = False", node), node]
        test, again = (
            _expression(f"{FLOW}.negated(TEST)", node, TEST=_as_test(copy.deepcopy(node.test)))
            for _ in range(2)
        )
        source = f"{stop} = TEST\nfor _everyshape_turn in {FLOW}.forever():\n BODY\n if not {stop}:\n  {stop} = AGAIN"
        start, loop = _code(source, node, TEST=test, AGAIN=again, BODY=body)
        vars(loop)["stop"] = stop
        return [start, loop]


def _as_test(test: ast.expr) -> ast.expr:
    """The same test, in which `not`, `and` and `or` leave a traced value traced."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _expression(f"{FLOW}.negated(TEST)", test, TEST=_as_test(test.operand))
    if isinstance(test, ast.BoolOp) and _can_wait(test):
        joined, is_and = _as_test(test.values[0]), isinstance(test.op, ast.And)
        for value in test.values[1:]:
            joined = _expression(
                f"{FLOW}.joined({is_and}, FIRST, lambda: THEN)", test, FIRST=joined, THEN=_as_test(value)
            )
        return joined
    return test


def _can_wait(expression: ast.expr) -> bool:
    """Whether it means the same inside a lambda."""
    names = {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}
    return not names & {"super", "locals"} and not any(
        isinstance(n, ast.NamedExpr) for n in ast.walk(expression)
    )


class _Blocks(ast.NodeTransformer):
    """Each branch and loop becomes a `while`, whose body the flow has run as often as it needs."""

    def __init__(self, local: set[str]) -> None:
        self._local = local
        self._numbers, self._indices = itertools.count(), list[set[str]]()

    def visit(self, node: ast.AST) -> Any:
        return (
            node if isinstance(node, _SCOPES) and not isinstance(node, ast.ListComp) else super().visit(node)
        )

    def visit_If(self, node: ast.If) -> Any:
        names = _changed_by([*node.body, *node.orelse])
        is_a_check = any(isinstance(side[-1], ast.Raise) for side in (node.body, node.orelse) if side)
        self.generic_visit(node)
        if is_a_check:
            return node
        inner = "if BLOCK.side:\n   THEN\n  else:\n   OTHERWISE"
        return self._block(
            "branch", _as_test(node.test), names, inner, node, THEN=node.body, OTHERWISE=node.orelse
        )

    def visit_For(self, node: ast.For) -> Any:
        stop = vars(node).get("stop")
        names = _changed_by([node.target, *node.body])
        self._indices.append(_changed_by([node.target])[0])
        if stop:
            node.body = _code(f"if not {stop}:\n BODY", node, BODY=node.body)
        self.generic_visit(node)
        self._indices.pop()
        inner = "TARGET = BLOCK.item\n  BODY"
        return self._block(
            "loop", _as_steps(node.iter), names, inner, node, stop, TARGET=node.target, BODY=node.body
        )

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        self.generic_visit(node)
        if not _can_wait(node):
            return node
        source = f"{FLOW}.choice(TEST, lambda: ONE, lambda: OTHER)"
        return _expression(source, node, TEST=_as_test(node.test), ONE=node.body, OTHER=node.orelse)

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        if any(each.is_async for each in node.generators) or not _can_wait(node):
            return node
        self._indices.append(_changed_by([each.target for each in node.generators])[0])
        longer = _expression(f"{_ITEMS} + [ITEM]", node, ITEM=self.visit(node.elt))
        self._indices.pop()
        for each in reversed(node.generators):
            for test in reversed(each.ifs):
                source = f"{FLOW}.choice(TEST, lambda: LONGER, lambda: {_ITEMS})"
                longer = _expression(source, node, TEST=_as_test(test), LONGER=longer)
            turn = f"lambda _everyshape_item, {_ITEMS}: [LONGER for TARGET in (_everyshape_item,)][0]"
            source = f"{FLOW}.listed(STEPS, {turn}, {'[]' if each is node.generators[0] else _ITEMS})"
            longer = _expression(source, node, STEPS=_as_steps(each.iter), LONGER=longer, TARGET=each.target)
        return longer

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        """A list cannot be indexed by a turn of a Loop, and the tracer would not say so."""
        self.generic_visit(node)
        read = {each.id for each in ast.walk(node.slice) if isinstance(each, ast.Name)}
        if turns := sorted(read & set().union(*self._indices)):
            node.value = _expression(f"{FLOW}.indexed(VALUE, {', '.join(turns)})", node, VALUE=node.value)
        return node

    def _block(
        self,
        kind: str,
        subject: ast.expr,
        names: tuple[set[str], set[str]],
        inner: str,
        at: ast.AST,
        stop: str | None = None,
        **parts: Any,
    ) -> list[ast.stmt]:
        block, (assigned, changed) = f"_everyshape_block_{next(self._numbers)}", names
        own = sorted(assigned | (changed & self._local))
        restore = f"[{', '.join(own)}] = BLOCK.values()"
        source = (
            f"BLOCK = {FLOW}.{kind}(SUBJECT, {own}, {sorted(changed)}{f', {stop!r}' if stop else ''})\n"
            f"while BLOCK.goes_on(locals()):\n {restore}\n with BLOCK:\n  {inner}\n{restore}"
        )
        return _code(source.replace("BLOCK", block), at, SUBJECT=subject, **parts)


def _changed_by(nodes: Sequence[ast.AST]) -> tuple[set[str], set[str]]:
    """The names that are given another value, and those whose value may be changed in place."""
    assigned, changed = set[str](), set[str]()
    for node in _own_nodes(nodes):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            assigned.add(node.id)
        target: ast.expr | None = node.target if isinstance(node, ast.AugAssign) else None
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            target = node
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            method = node.func.attr
            target = (
                node.func.value if method in _GROWING or (method.endswith("_") and method[0] != "_") else None
            )
        while isinstance(target, ast.Subscript):
            target = target.value
        changed.update([target.id] if isinstance(target, ast.Name) else ())
    return assigned, changed


def _as_steps(iterable: ast.expr) -> ast.expr:
    if (
        isinstance(iterable, ast.Call)
        and getattr(iterable.func, "id", getattr(iterable.func, "attr", "")) in _ITERATORS
    ):
        iterable.args = [*map(_as_steps, iterable.args)]
        iterable.func = _expression(f"{FLOW}.stepping(FUNCTION)", iterable, FUNCTION=iterable.func)
    return iterable
