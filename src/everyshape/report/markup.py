"""Markdown in which text from a user or a library stays text."""

import re
from collections.abc import Iterable, Sequence

from tabulate import tabulate

# An underscore inside a word is not markup.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&#~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)](?!\S)")


def text(raw: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", _one_line(raw))


def code(raw: str) -> str:
    """A code span, for use outside tables."""
    line = _one_line(raw) or " "
    fence, space = _fence(line, 1), " " if "`" in line else ""
    return f"{fence}{space}{line}{space}{fence}"


def prose(raw: str) -> str:
    """A docstring: its `code spans` are kept, and the rest is text."""
    parts = re.split(r"(?<!`)`([^`]+)`(?!`)", _one_line(raw))
    return "".join(code(part) if i % 2 else _SPECIAL.sub(r"\\\g<0>", part) for i, part in enumerate(parts))


def block(source: str, language: str) -> str:
    fence = _fence(source, 3)
    return f"{fence}{language}\n{source}\n{fence}"


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], align: str = "left") -> str:
    """Cells must be Markdown already. Their padding goes, so that one new row is a one-line diff."""
    aligns = ["left", *[align] * (len(headers) - 1)]
    body = list(rows) or [[""] * len(headers)]
    head, rule, *lines = tabulate(body, headers, "pipe", disable_numparse=True, colalign=aligns).split("\n")
    return "\n".join(re.sub(" {2,}", " ", line) for line in [head, re.sub("-{4,}", "---", rule), *lines])


def _one_line(raw: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(raw.split()))


def _fence(contents: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", contents))])
