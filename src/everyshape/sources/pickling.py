"""Copy a live model into a file that a worker can load."""

from __future__ import annotations

import contextlib
import importlib.machinery
import io
import logging
import marshal
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from everyshape.sources.user_code import is_installed

_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
# By a module's id: the module, which keeps that id its own, and the exported program that it was made from.
_PROGRAMS: dict[int, tuple[Any, Any]] = {}


def pickle_as_program(module: Any, program: Any) -> None:
    """The module of an exported program cannot be pickled, so the program is saved in its place."""
    _PROGRAMS[id(module)] = module, program


def _module_of_program(saved: bytes) -> Any:
    return importlib.import_module("torch").export.load(io.BytesIO(saved)).module()


def pickle_to(path: Path, value: Any, with_paths: bool = True) -> str | None:
    """Write the file, or say why that cannot be done. Without paths, code has only the names of its files."""
    try:
        with _unimportable_modules_by_value(), path.open("wb") as file:
            _ModelPickler(file, with_paths).dump(value)
    except OSError:
        raise
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def held_by_value(value: Any) -> list[Any]:
    """The objects whose contents a pickle of this value would hold, tensors and texts aside."""
    with _unimportable_modules_by_value():
        first, second = _Listing(value).held, _Listing(value).held
    # What differs between two listings was made only to be pickled, such as a copy of an object's attributes.
    return [each for identity, each in first.items() if identity in second]


def import_paths() -> tuple[str, ...]:
    """What `sys.path` must be where the file is loaded."""
    return tuple(str(Path(entry).absolute()) for entry in sys.path)


def libraries_of(module: Any, others: Iterable[str] = ()) -> tuple[str, ...]:
    """The installed modules, other than torch's, that define the parts of a torch module or are among `others`."""
    names = dict.fromkeys([*(type(part).__module__ for part in getattr(module, "modules", list)()), *others])
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in names}
    return tuple(n for n, file in files.items() if file and is_installed(file) and not n.startswith("torch."))


class _ModelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle's pickler, which here keeps file names, and takes from torch what torch would not give."""

    def __init__(self, file: Any, with_paths: bool = True) -> None:
        super().__init__(file)
        self._with_paths = with_paths

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file name, which a diagnosis points at.
            return marshal.loads, (marshal.dumps(value if self._with_paths else _without_path(value)),)
        if type(value) in _LOCKS:
            return _LOCKS[type(value)], ()
        if id(value) in _PROGRAMS:
            saved = io.BytesIO()
            sys.modules["torch"].export.save(_PROGRAMS[id(value)][1], saved)
            return _module_of_program, (saved.getvalue(),)
        if sys.modules.get("torch"):  # The caller's import: the host makes none of its own.
            from everyshape.internals.torch import reduce_for_cpu

            if reduced := reduce_for_cpu(value):
                return reduced
        return super().reducer_override(value)


class _Listing(_ModelPickler):
    """A pickler that only notes what it meets, under each object's id."""

    def __init__(self, value: Any) -> None:
        super().__init__(io.BytesIO())
        self.held: dict[int, Any] = {}
        self.dump(value)

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, (str, bytes, sys.modules["torch"].Tensor, sys.modules["numpy"].ndarray)):
            return 0
        is_imported = isinstance(value, ModuleType) and sys.modules.get(value.__name__) is value
        if not (is_imported or isinstance(value, (type, FunctionType, logging.Logger))):
            self.held[id(value)] = value
        return None

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if (
            isinstance(value, (type, FunctionType))
            and reduced is not NotImplemented
            and value.__module__ != "builtins"
        ):
            self.held[id(value)] = value
        return reduced


def _without_path(code: CodeType) -> CodeType:
    constants = tuple(_without_path(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=Path(code.co_filename).name, co_consts=constants)


@contextlib.contextmanager
def _unimportable_modules_by_value() -> Iterator[None]:
    """pytest and notebooks load files that a worker could not import by the same name."""
    already = cloudpickle.list_registry_pickle_by_value()
    modules = [
        m for name, m in list(sys.modules.items()) if name not in already and _is_unimportable(name, m)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _is_unimportable(name: str, module: object) -> bool:
    namespace = vars(module) if type(module) is ModuleType else {}
    file = namespace.get("__file__")
    if not isinstance(file, str) or namespace.get("__name__") != name or name == "__main__":
        return False
    if not Path(file).is_absolute() or is_installed(file):
        return False
    if any(
        frame.f_globals is namespace and frame.f_code.co_name == "<module>"
        for frame, _ in traceback.walk_stack(None)
    ):
        return True  # It is being imported now, and a worker's import would do all that again.
    top = name.partition(".")[0]
    found = importlib.machinery.PathFinder.find_spec(top)
    if found is None:
        # An editable install has a finder of its own.
        return not any("editable" in repr(f).lower() and f.find_spec(top, None) for f in sys.meta_path)
    return found.origin != file and not file.startswith(tuple(found.submodule_search_locations or ()))
