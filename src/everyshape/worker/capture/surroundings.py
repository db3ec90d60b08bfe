"""What a script has changed in the modules that it imported, which a worker's fresh imports would not have."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from everyshape.sources.user_code import is_installed, is_model_code

_PLAIN = (bool, int, float, str, type(None))


class _OnLoad:
    """An object whose unpickling makes a call."""

    def __init__(self, *call: Any) -> None:
        self._call = call

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call[0], self._call[1:]


def changes_to_modules() -> list[_OnLoad]:
    """Pickled after a model, these restore the plain globals of the user's modules, and the user's patches."""

    # A local function is pickled by value, so a reproducer needs no everyshape.
    def set_globals(name: str, values: dict[str, Any]) -> None:
        if name in sys.modules:
            vars(sys.modules[name]).update(values)

    changes = []
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if not isinstance(file, str) or name == "__main__" or name.partition(".")[0] == "everyshape":
            continue
        if not is_installed(file):
            plain = {n: value for n, value in vars(module).items() if type(value) in _PLAIN and n[:2] != "__"}
            changes.append(_OnLoad(set_globals, name, plain))
        changes += _patches(module)
    return changes


def _patches(module: ModuleType) -> Iterator[_OnLoad]:
    """The functions of the script itself that stand in another module, or in one of its classes."""
    classes = [
        v for v in vars(module).values() if issubclass(type(v), type) and v.__module__ == module.__name__
    ]
    for owner in [module, *classes]:
        for name, value in vars(owner).items():
            if type(value) is FunctionType and _is_a_patch(value, module):
                yield _OnLoad(setattr, owner, name, value)


def _is_a_patch(function: FunctionType, module: ModuleType) -> bool:
    home = function.__globals__.get("__name__")
    file = function.__code__.co_filename
    is_users = is_model_code(file) and not is_installed(file) and not file.startswith("<")
    return is_users and (home == "__main__" or is_installed(str(module.__file__)))
