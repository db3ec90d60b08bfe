"""Integer expressions over named sizes, and their bounds over ranges of sizes. They are parsed, never `eval`ed."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from everyshape.spec.errors import InputError
from everyshape.spec.parsing import parse_expression

# Far beyond what people write. They keep bad input from exhausting Python's parser or its stack.
MAX_LENGTH = 1000
MAX_NESTING = 32

Sizes = Mapping[str, int]
_Evaluator = Callable[[Sizes], Any]

ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type, Callable[[int, int], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_LANGUAGE = "names, integers, + - * // %, comparisons, and, or, not, min(a, b) and max(a, b)"

Range = tuple[int, int]
Box = Mapping[str, Range]

_UNKNOWN = (0, 1)


class Expression:
    """A size such as `14*k`, or a condition such as `k <= h`. Call it with the sizes."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        if len(self.text) > MAX_LENGTH:
            raise InputError(f"an expression may have {MAX_LENGTH} characters; this has {len(self.text)}")
        try:
            self.tree = parse_expression(self.text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            advice = "write == to compare" if "=" in self.text else f"use {_LANGUAGE}"
            raise InputError(f"cannot read the expression {self.text!r}: {advice}") from None
        self._names: set[str] = set()
        self._evaluate = self._compile(self.tree, 0)
        self.names = frozenset(self._names)

    def __call__(self, sizes: Sizes) -> int:
        """Evaluate. Division by zero raises ZeroDivisionError."""
        return int(self._evaluate(sizes))

    def evaluate(self, sizes: Mapping[str, Any]) -> Any:
        """The same for sizes of any type that has arithmetic, such as torch's symbolic ones."""
        return self._evaluate(sizes)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def holds(self, sizes: Sizes) -> bool:
        """Whether this is true at `sizes`. It is not where it divides by zero."""
        try:
            return bool(self._evaluate(sizes))
        except ZeroDivisionError:
            return False

    @property
    def is_condition(self) -> bool:
        if isinstance(self.tree, ast.UnaryOp):
            return isinstance(self.tree.op, ast.Not)
        return isinstance(self.tree, (ast.Compare, ast.BoolOp))

    def linear(self) -> tuple[str, int, int] | None:
        """`(k, a, b)` where this is `a*k + b` with a positive `a`, else None."""
        if len(self.names) != 1 or _degree(self.tree) != 1:
            return None
        (name,) = self.names
        offset = self({name: 0})
        slope = self({name: 1}) - offset
        return (name, slope, offset) if slope > 0 else None

    def _compile(self, node: ast.expr, depth: int) -> _Evaluator:
        if depth > MAX_NESTING:
            raise InputError(f"an expression may nest {MAX_NESTING} deep; {self.text[:40]!r} nests deeper")

        def child(inner: ast.expr) -> _Evaluator:
            return self._compile(inner, depth + 1)

        if isinstance(node, ast.Constant) and type(node.value) is int:
            value = node.value
            return lambda sizes: value
        if isinstance(node, ast.Name):
            self._names.add(node.id)
            return operator.itemgetter(node.id)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, (ast.USub, ast.Not)):
            operand = child(node.operand)
            unary: Callable[[Any], Any] = operator.neg if isinstance(node.op, ast.USub) else operator.not_
            return lambda sizes: unary(operand(sizes))
        if isinstance(node, ast.BinOp) and type(node.op) in ARITHMETIC:
            binary, left, right = ARITHMETIC[type(node.op)], child(node.left), child(node.right)
            return lambda sizes: binary(left(sizes), right(sizes))
        if isinstance(node, ast.Compare) and all(type(op) in _COMPARISONS for op in node.ops):
            terms = [child(term) for term in [node.left, *node.comparators]]
            links = [(_COMPARISONS[type(op)], terms[i], terms[i + 1]) for i, op in enumerate(node.ops)]
            return lambda sizes: all(compare(a(sizes), b(sizes)) for compare, a, b in links)
        if isinstance(node, ast.BoolOp):
            join, parts = (all if isinstance(node.op, ast.And) else any), [child(v) for v in node.values]
            return lambda sizes: join(part(sizes) for part in parts)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and len(node.args) > 1:
            pick = {"min": min, "max": max}.get(node.func.id)
            if pick and not node.keywords:
                options = [child(argument) for argument in node.args]
                return lambda sizes: pick(option(sizes) for option in options)
        divides = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
        advice = "sizes are integers, so write // for /" if divides else f"use only {_LANGUAGE}"
        raise InputError(f"cannot read the expression {self.text!r}: {advice}")


def all_of(conditions: Iterable[str]) -> str:
    return ast.unparse(Expression(" and ".join(f"({each})" for each in dict.fromkeys(conditions))).tree)


def negated(condition: str) -> str:
    """The opposite of a condition, with `not` only where nothing plainer says it."""
    opposite: dict[type, type] = {ast.Eq: ast.NotEq, ast.Lt: ast.GtE, ast.Gt: ast.LtE}
    opposite.update({after: before for before, after in opposite.items()})

    def negation(tree: ast.expr) -> ast.expr:
        if isinstance(tree, ast.BoolOp):
            return ast.BoolOp(
                ast.Or() if isinstance(tree.op, ast.And) else ast.And(), [*map(negation, tree.values)]
            )
        if isinstance(tree, ast.Compare) and len(tree.ops) == 1:
            return ast.Compare(tree.left, [opposite[type(tree.ops[0])]()], tree.comparators)
        if isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.Not):
            return tree.operand
        return ast.UnaryOp(ast.Not(), tree)

    return ast.unparse(negation(Expression(condition).tree))


def _degree(node: ast.expr) -> int:
    """The degree as a polynomial. Anything else counts as 2, so that it is not taken for linear."""
    if isinstance(node, ast.Constant):
        return 0
    if isinstance(node, ast.Name):
        return 1
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return _degree(node.operand)
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Sub)):
        return max(_degree(node.left), _degree(node.right))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return _degree(node.left) + _degree(node.right)
    return 2


def bounds(node: ast.expr, box: Box) -> Range:
    """A range that holds every value that `node` takes in `box`. Conditions count as 0 and 1."""
    if isinstance(node, ast.Constant):
        assert isinstance(node.value, int)
        return node.value, node.value
    if isinstance(node, ast.Name):
        return box[node.id]
    if isinstance(node, ast.UnaryOp):
        low, high = bounds(node.operand, box)
        return (-high, -low) if isinstance(node.op, ast.USub) else _negate(_truth((low, high)))
    if isinstance(node, ast.BinOp):
        return _arithmetic(type(node.op), bounds(node.left, box), bounds(node.right, box))
    if isinstance(node, ast.Compare):
        terms = [bounds(term, box) for term in [node.left, *node.comparators]]
        parts, pick = [_compare(type(op), terms[i], terms[i + 1]) for i, op in enumerate(node.ops)], min
    elif isinstance(node, ast.BoolOp):
        parts = [_truth(bounds(value, box)) for value in node.values]
        pick = min if isinstance(node.op, ast.And) else max
    else:
        assert isinstance(node, ast.Call)
        assert isinstance(node.func, ast.Name)
        parts = [bounds(argument, box) for argument in node.args]
        pick = min if node.func.id == "min" else max
    return pick(low for low, _ in parts), pick(high for _, high in parts)


def _truth(value: Range) -> Range:
    return int(value[0] > 0 or value[1] < 0), int(value != (0, 0))


def _negate(truth: Range) -> Range:
    return 1 - truth[1], 1 - truth[0]


def _arithmetic(op: type, left: Range, right: Range) -> Range:
    if op is ast.Mod:
        modulus = right[0]
        if modulus == right[1] > 0 and left[0] // modulus == left[1] // modulus:
            return left[0] % modulus, left[1] % modulus
        return min(0, right[0] + 1), max(0, right[1] - 1)
    if op is ast.FloorDiv and right[0] <= 0 <= right[1]:
        reach = max(abs(left[0]), abs(left[1]))
        return -reach, reach
    corners = [ARITHMETIC[op](a, b) for a in left for b in right]
    return min(corners), max(corners)


def _compare(op: type, left: Range, right: Range) -> Range:
    if op is ast.Lt:
        return int(left[1] < right[0]), int(left[0] < right[1])
    if op is ast.Gt:
        return _compare(ast.Lt, right, left)
    if op is ast.Eq:
        if left[1] < right[0] or right[1] < left[0]:
            return 0, 0
        return (1, 1) if left[0] == left[1] == right[0] == right[1] else _UNKNOWN
    opposites: dict[type, type] = {ast.GtE: ast.Lt, ast.LtE: ast.Gt, ast.NotEq: ast.Eq}
    return _negate(_compare(opposites[op], left, right))
