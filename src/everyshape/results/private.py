"""Take what is private to this machine out of what people share: results as JSON or JUnit, and reproducers."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from everyshape.results.result import Result

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|(^|_)KEY($|_)", re.IGNORECASE)
# A shorter value, such as "1" or "cpu", would be found in any text.
_SHORTEST_SECRET, _SHORTEST_OTHER = 6, 16
# These fields hold what the user typed, and what results are looked up by.
_NAMES = frozenset({"case", "variant", "torch", "exporter", "runtime", "versions", "file", "reproducer"})


def homes() -> list[str]:
    """The home folder, also with its links resolved. A container's user may have the root for one."""
    both = dict.fromkeys([Path.home(), Path.home().resolve()])
    return [str(home) for home in both if home != Path(home.anchor)]


def secrets() -> dict[str, str]:
    """The name of each environment variable by its value, where that may be a secret. Paths are left to `homes`."""
    found = {}
    for name, value in sorted(os.environ.items(), key=lambda item: -len(item[1])):
        shortest = _SHORTEST_SECRET if _SECRET_NAME.search(name) else _SHORTEST_OTHER
        if len(value) >= shortest and not os.path.exists(value):  # noqa: PTH110
            found[value] = name
    return found


def without_home(text: str) -> str:
    for home in homes():
        # A path in a repr has its backslashes doubled.
        spellings = "|".join(map(re.escape, {home, repr(home)[1:-1]}))
        text = re.sub(rf"(?<![\w.-])(?:{spellings})(?![\w-]|\.\w)", "~", text)
    return text


def public_text(text: str, hidden: dict[str, str] | None = None) -> str:
    for value, name in (secrets() if hidden is None else hidden).items():
        text = text.replace(value, f"${name}")
    return without_home(text)


def public_result(result: Result) -> Result:
    clean = functools.partial(public_text, hidden=secrets())
    fields = result.to_json().items()
    return Result(**{n: _each_text(value, without_home if n in _NAMES else clean) for n, value in fields})


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
