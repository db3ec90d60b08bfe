"""Bounds on an expression over whole ranges of sizes, so that a solver can skip ranges unseen."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from everyshape.spec.expression import ARITHMETIC

Range = tuple[int, int]
Box = Mapping[str, Range]

_UNKNOWN = (0, 1)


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
