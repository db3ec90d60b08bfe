"""Read flags of the form NAME=VALUE, several of which may share a word."""

import ast
import re
from collections.abc import Sequence
from typing import Any

from everyshape.spec.errors import InputError
from everyshape.spec.quantities import whole_number

# A comma or space that starts the next NAME=, and is not inside brackets.
_NEXT_PAIR = re.compile(r"(?<=\S)[,;\s]+(?=\w(?:[\w.*]|\[(?:\d+|\*)\])*\s*=)(?![^\[(]*[\])])")


def read_pairs(words: Sequence[str], flag: str, example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in (item for word in words for item in _NEXT_PAIR.split(word.strip(",; "))):
        name, equals, value = (part.strip() for part in item.partition("="))
        if not (name and equals and value):
            raise InputError(
                f"cannot read {flag} {item!r}: write a name, = and a value, like {flag} {example}"
            )
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name} twice, as {pairs[name]} and {value}: keep one")
    return pairs


def read_sizes(words: Sequence[str], flag: str) -> dict[str, int]:
    return {
        name: whole_number(text, f"{flag} {name}") for name, text in read_pairs(words, flag, "h=16").items()
    }


def read_literal(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False", "none": "None"}.get(text.lower(), text))
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return text
