"""The error for bad input, and hints for its message."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

# A longer list of choices would bury the error.
_MOST_CHOICES = 20


class InputError(ValueError):
    """Bad input. The message names the cause and the fix, and is shown without a traceback."""


def hint(word: str, choices: Iterable[str]) -> str:
    """End an error about an unknown word with the closest known one, or else with all of them."""
    known = sorted(set(choices))
    close = difflib.get_close_matches(word, known, n=1)
    if close:
        return f"did you mean {close[0]!r}?"
    if not known:
        return "there are none to choose from"
    listed = known[:_MOST_CHOICES]
    if len(known) > _MOST_CHOICES:
        listed.append("...")
    return "choose from " + ", ".join(listed)
