"""What a script has changed in the modules and classes that it imported, which a worker's imports would not have."""

from __future__ import annotations

import dis
import enum
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch

from everyshape.sources.user_code import is_installed, is_model_code
from everyshape.worker.code_that_ran import Ran, names_in

_PLAIN = (bool, int, float, str, type(None), torch.dtype)
# A longer list or dict is data, and no setting.
_MOST_ITEMS = 1000
# An attribute of a module or a class.
Attribute = tuple[Any, str]


class Restore:
    """Pickled after a model, this sets attributes to the values that they have now, and loads torch's extensions.

    What is unpickled in its place is the list of the attributes that it had to change.
    """

    def __init__(self, attributes: Iterable[Attribute]) -> None:
        self._values = [(*_address(owner), name, vars(owner)[name]) for owner, name in attributes]

    def __reduce__(self) -> tuple[Any, ...]:
        # A local function is pickled by value, so a reproducer needs no everyshape.
        def restore(values: list[Any], libraries: list[str]) -> list[Any]:
            import contextlib
            import importlib
            import pathlib
            import sys

            import torch

            for library in libraries:
                torch.ops.load_library(str(pathlib.Path(library).expanduser()))  # type: ignore[no-untyped-call]
            changed = []
            for module, path, is_library, name, value in values:
                with contextlib.suppress(
                    Exception
                ):  # This process has no such owner, or it cannot be changed.
                    owner = importlib.import_module(module) if is_library else sys.modules[module]
                    for part in path:
                        owner = getattr(owner, part)
                    fresh = vars(owner).get(name, owner)
                    if type(fresh) is not type(value) or fresh != value:
                        setattr(owner, name, value)
                        changed.append((owner, name))
            return changed

        return restore, (self._values, sorted(map(_from_home, torch.ops.loaded_libraries)))


def _from_home(file: str) -> str:
    """A reproducer must not tell where the home folder is, in which most people keep their packages."""
    path, home = Path(file), Path.home()
    return str("~" / path.relative_to(home)) if path.is_relative_to(home) else file


def _address(owner: Any) -> tuple[str, list[str], bool]:
    """By name, since importing a module of the user's that the model does not need would run its code."""
    module = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
    path = [] if isinstance(owner, ModuleType) else owner.__qualname__.split(".")
    return module, path, is_installed(str(getattr(sys.modules.get(module), "__file__", None)))


def surroundings(model: torch.nn.Module, ran: Ran) -> list[Attribute]:
    """The settings that the model may read, and the script's patches. `ran` is the code of one call of the model."""
    own_classes = {base: None for part in model.modules() for base in type(part).__mro__[:-1]}
    found: list[Attribute] = [
        (owner, name) for owner in own_classes for name in [*_settings(owner), *_swapped_methods(owner)]
    ]
    mentioned = names_in(ran)
    used = {namespace.get("__name__") for namespace in ran.values()}
    for code, namespace in ran.items():
        named = (namespace.get(name) for name in code.co_names)
        used |= {_address(each)[0] for each in named if issubclass(type(each), (type, ModuleType))}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if not isinstance(file, str) or name == "__main__" or name.partition(".")[0] == "everyshape":
            continue
        classes = [v for v in vars(module).values() if issubclass(type(v), type) and v.__module__ == name]
        is_library = is_installed(file)
        for owner in [module, *classes]:
            found += [(owner, each) for each, value in vars(owner).items() if _is_a_patch(value, is_library)]
            if not is_library:
                found += [(owner, each) for each in _settings(owner)]
            elif name in used and is_model_code(file):
                found += [(owner, each) for each in _settings(owner) if each in mentioned]
    return [(owner, name) for owner, name in dict.fromkeys(found) if _address(owner)[0] != "__main__"]


def _settings(owner: Any) -> list[str]:
    skipped = _flags_of_lazy_objects(owner) if isinstance(owner, ModuleType) else set()
    return [
        name
        for name, value in vars(owner).items()
        if not name.startswith("__") and name not in skipped and _is_setting(value)
    ]


def _is_setting(value: Any, depth: int = 4) -> bool:
    if type(value) in _PLAIN or issubclass(type(value), enum.Enum):
        return True
    if type(value) not in (tuple, list, set, frozenset, dict) or len(value) > _MOST_ITEMS or not depth:
        return False
    items = [*value, *value.values()] if isinstance(value, dict) else value
    return all(_is_setting(item, depth - 1) for item in items)


def _flags_of_lazy_objects(module: ModuleType) -> set[str]:
    """A global that says "loaded" must not come without the object that the same function loaded."""
    flags: set[str] = set()
    for function in vars(module).values():
        if type(function) is FunctionType and function.__globals__ is vars(module):
            stored = {step.argval for step in dis.get_instructions(function) if step.opname == "STORE_GLOBAL"}
            if not all(_is_setting(vars(module).get(name)) for name in stored):
                flags |= stored
    return flags


def _swapped_methods(owner: type) -> Iterator[str]:
    """The methods of a class that were defined under another name, as after `Net.forward = Net.slow_forward`."""
    for name, value in vars(owner).items():
        if type(value) is FunctionType and not name.startswith("__") and value.__name__ != name:
            home: Any = sys.modules.get(value.__module__)
            for part in value.__qualname__.split("."):
                home = getattr(home, part, None)
            if home is value:
                yield name


def _is_a_patch(value: Any, is_in_library: bool) -> bool:
    """Whether this is a function of the script's in another module, or of any of the user's files in a library."""
    if type(value) in (staticmethod, classmethod, property):
        value = value.fget if type(value) is property else value.__func__
    if type(value) is not FunctionType:
        return False
    file = value.__code__.co_filename
    is_users = is_model_code(file) and not is_installed(file) and not file.startswith("<")
    return is_users and (value.__globals__.get("__name__") == "__main__" or is_in_library)
