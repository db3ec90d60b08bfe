"""Parse Python source from any thread."""

from __future__ import annotations

import ast
import threading
import warnings

# Python 3.11 keeps the parser's depth in shared state, and raises SystemError where two threads parse at once.
_ONE_AT_A_TIME = threading.Lock()


def parse_module(text: str) -> ast.Module:
    with _ONE_AT_A_TIME:
        return ast.parse(text)


def parse_expression(text: str) -> ast.expr:
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text, mode="eval").body
