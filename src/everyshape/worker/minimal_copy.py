"""Pickle a model with only what its `forward` reads, for a reproducer that people will publish.

Names choose what to try: an attribute, a key, a global or a method that no code of `forward` mentions is taken out, and
every text is emptied. Experiments decide: whatever changes an answer, or the code that runs, is put back.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any
from unittest import mock

import torch

from everyshape.internals.torch import module_tables
from everyshape.protocol.errors import LibraryError
from everyshape.protocol.tensor import Tensors
from everyshape.sources.base import ModelSpec
from everyshape.sources.user_code import is_installed, is_model_code
from everyshape.worker.building import seed_everything
from everyshape.worker.code_that_ran import Ran, names_in, noting_calls
from everyshape.worker.model import BuiltModel
from everyshape.worker.state import InitialState
from everyshape.worker.trees import from_torch, to_torch

_SECONDS = 60
# It takes at least this many rounds of calls.
_FEWEST_TRIALS = 10
# The entries of a larger dict stay or go together: it is a table, and trying each would take too long.
_MOST_ENTRIES = 64
# Python, pickle or an exporter reads these without naming them in code that `forward` runs.
_READ_UNNAMED = frozenset(
    """
    __module__ __name__ __package__ __builtins__ __slots__ __dict__ __weakref__ __new__ __hash__ __eq__ __getattr__
    __getstate__ __setstate__ __reduce__ __reduce_ex__ __getnewargs__ __deepcopy__ __constants__ __annotations__
    _abc_impl _fields symbolic backward setup_context
    """.split()  # noqa: SIM905
)
# A model may read a setting only where one of these says that it is being exported.
_SAYS_EXPORTING = (
    "torch.onnx.is_in_onnx_export",
    "torch.jit.is_tracing",
    "torch.compiler.is_compiling",
    "torch.compiler.is_exporting",
)
_TEXT = (str, bytes, os.PathLike)
_MISSING = object()


@dataclass(frozen=True, eq=False)
class _Place:
    """Where a pickled value stands: under a key of a dict, or else as an attribute. Those of a `kind` go together."""

    owner: Any
    name: Any
    kind: object
    can_go: bool = True

    def read(self) -> Any:
        if isinstance(self.owner, dict):
            return dict.get(self.owner, self.name, _MISSING)
        if isinstance(self.owner, (type, ModuleType)):
            return vars(self.owner).get(self.name, _MISSING)
        with contextlib.suppress(AttributeError, ValueError):  # An empty slot or cell.
            return object.__getattribute__(self.owner, self.name)
        return _MISSING

    def write(self, value: Any) -> None:
        plain: Any = type if isinstance(self.owner, type) else object
        with contextlib.suppress(AttributeError, TypeError, KeyError):  # Read-only, or gone already.
            if isinstance(self.owner, dict) and value is _MISSING:
                _plain_type(self.owner).__delitem__(self.owner, self.name)
            elif isinstance(self.owner, dict):
                _plain_type(self.owner).__setitem__(self.owner, self.name, value)
            elif value is _MISSING:
                plain.__delattr__(self.owner, self.name)
            else:
                plain.__setattr__(self.owner, self.name, value)


# A place, and what its value is to become.
_Edit = tuple[_Place, Callable[[Any], Any]]


class Service:
    """Writes one copy. Its model is spoilt afterwards."""

    def write(self, spec: ModelSpec, inputs: list[Tensors], to: str, threads: int) -> list[str]:
        """Pickle a model with only what it reads at these `inputs`, the first being the example.

        The reply has the names under which the pickle holds any text.
        """
        torch.set_num_threads(threads)
        model = BuiltModel(spec)
        # cloudpickle is on the path once the model is loaded.
        from everyshape.sources.pickling import pickle_to
        from everyshape.worker.capture.surroundings import Restore

        if any(isinstance(part, torch.jit.ScriptModule) for part in model.module.modules()):
            raise LibraryError("its TorchScript parts hold their source and its paths")
        called: Any = model.module
        if call := model.given_call:
            # The script's own example is the user's data, and only its structure is needed.
            drawn = {name: to_torch(tensor) for name, tensor in inputs[0].items()}
            args, kwargs = call.filled(drawn, {})
            call.arguments = {**dict(zip(call.positional, args)), **kwargs}
            called = (model.module, call.arguments)
        changed = [_Place(owner, name, (id(owner), name)) for owner, name in model.code.changed]
        trimmer = _Trimmer(model, inputs, called, changed)
        trimmer.remove_unread()
        texts = trimmer.empty_texts()
        trimmer.apply()
        if call:
            args, kwargs = call.filled({}, {})
            called = (model.module, tuple(args), kwargs)
        restore = Restore((place.owner, place.name) for place in changed if place.read() is not _MISSING)
        if trouble := pickle_to(Path(to), (called, None, restore), with_paths=False):
            raise LibraryError(trouble)
        return texts


class _Trimmer:
    """The edits that have been seen to leave a model's calls as they are. Raises LibraryError when time runs out."""

    def __init__(
        self, model: BuiltModel, inputs: Sequence[Tensors], root: Any, changed: Sequence[_Place]
    ) -> None:
        self._model, self._inputs, self._root, self._changed = model, inputs, root, changed
        self._state, self._until = InitialState(model.module, True), time.monotonic() + _SECONDS
        self._edits: list[_Edit] = []
        # The first calls fill caches, and so run more code than later ones.
        self._ran = {code for _, ran in self._calls() for code in ran}
        self._state.restore()
        if self._until - time.monotonic() < _SECONDS * (1 - 1 / _FEWEST_TRIALS):
            raise LibraryError(f"finding what forward reads would take more than {_SECONDS} s")
        self._expected = list(self._calls())
        self._state.restore()

    def remove_unread(self) -> None:
        places = list(self._places())
        methods = self._methods_in_use(places)
        mentioned, groups = names_in(methods), dict[object, list[_Edit]]()
        for place in (place for place in places if place.can_go and place.name not in _READ_UNNAMED):
            codes = _codes_of(place.read())
            if methods.isdisjoint(codes) if codes else place.name not in mentioned:
                groups.setdefault(place.kind, []).append((place, lambda value: _MISSING))
        self._keep_harmless(list(groups.values()))

    def empty_texts(self) -> list[str]:
        """The names under which some text is still held."""
        groups: dict[Any, list[_Edit]] = {}
        with self._edited(()):
            for place in (place for place in self._places() if place.name not in _READ_UNNAMED):
                for text in _texts_in(place.read()):
                    groups.setdefault(text, []).append((place, functools.partial(_without, text)))
        needed = self._keep_harmless(list(groups.values()))
        return sorted({str(place.name) for group in needed for place, _ in group})

    def apply(self) -> None:
        for place, edit in self._edits:
            place.write(edit(place.read()))

    def _methods_in_use(self, places: Sequence[_Place]) -> set[CodeType]:
        """The code that ran, and the functions that the user's part of it names, as in a branch that was not taken."""
        used, functions = set(self._ran), [(p.name, code) for p in places for code in _codes_of(p.read())]
        used |= {code for name, code in functions if name in _READ_UNNAMED}
        while True:
            own = (
                code
                for code in used
                if is_model_code(code.co_filename) and not is_installed(code.co_filename)
            )
            named = {name for name in names_in(own) if not name.startswith("__")}
            more = {code for name, code in functions if name in named} - used
            if not more:
                return used
            used |= more

    def _keep_harmless(self, groups: Sequence[list[_Edit]]) -> list[list[_Edit]]:
        """Take on the groups of edits that change nothing, found by halving. The others are returned."""
        edits = [edit for group in groups for edit in group]
        if time.monotonic() > self._until:
            raise LibraryError(f"finding what forward reads took more than {_SECONDS} s")
        with self._edited(edits):
            is_harmless = not edits or all(a == b for a, b in zip(self._calls(), self._expected))
        if is_harmless:
            self._edits += edits
            return []
        half = len(groups) // 2
        return (
            [*self._keep_harmless(groups[:half]), *self._keep_harmless(groups[half:])] if half else [*groups]
        )

    @contextlib.contextmanager
    def _edited(self, more: Sequence[_Edit]) -> Iterator[None]:
        edits = [*self._edits, *more]
        values = [(place, place.read()) for place, _ in edits if not isinstance(place.owner, dict)]
        # A dict is put back whole, since the order of its keys counts.
        owners = {id(place.owner): place.owner for place, _ in edits if isinstance(place.owner, dict)}
        tables = [(owner, list(owner.items())) for owner in owners.values()]
        try:
            for place, edit in edits:
                place.write(edit(place.read()))
            yield
        finally:
            for place, value in values:
                place.write(value)
            for owner, items in tables:
                _plain_type(owner).clear(owner)
                for key, value in items:
                    _plain_type(owner).__setitem__(owner, key, value)
            self._state.restore()

    def _calls(self) -> Iterator[tuple[object, set[CodeType]]]:
        for inputs in self._inputs:
            yield self._call(inputs)
        with contextlib.ExitStack() as exporting:
            for name in _SAYS_EXPORTING:
                with contextlib.suppress(AttributeError, ImportError):
                    exporting.enter_context(mock.patch(name, _yes))
            while_exporting = self._call(self._inputs[0])
        yield while_exporting

    def _call(self, inputs: Tensors) -> tuple[object, set[CodeType]]:
        leaves, ran = self._model.leaves(inputs), Ran()
        seed_everything(0)
        try:
            with self._model.inference(), noting_calls(ran):
                # Whoever loads or exports the copy calls this, and a model may have its own.
                self._model.module.eval()
                returned = self._model.call(leaves)
            outputs = self._model.outputs(returned).items()
            answer: object = [(name, from_torch(value).array.tobytes()) for name, value in outputs]
        except Exception as error:
            answer = type(error)
        given = self._model.given_call
        # An input stays though it is not read, since the graph may have it.
        paths = given and [*given.arguments, *given.tensors()]
        return (answer, paths), {code for code in ran if is_model_code(code.co_filename)}

    def _places(self) -> Iterator[_Place]:
        from everyshape.sources.pickling import held_by_value

        held = held_by_value(
            (self._root, [place.read() for place in self._changed if place.read() is not _MISSING])
        )
        modules = [each for each in held if isinstance(each, torch.nn.Module)]
        # Parameters, buffers and parts stay, since the exporter reads them all.
        listed = {id(table) for module in modules for table in module_tables(module)}
        listed |= {id(getattr(each, "__dict__", None)) for each in held if not isinstance(each, dict)}
        yield from self._changed
        for each in held:
            if id(each) not in listed and not _is_enum(each):
                yield from _places_in(each)


def _plain_type(table: dict[Any, Any]) -> Any:
    """A subclass may refuse to be changed, as a frozen configuration does."""
    return OrderedDict if isinstance(table, OrderedDict) else dict


def _yes() -> bool:
    return True


def _is_enum(value: Any) -> bool:
    return issubclass(value if isinstance(value, type) else type(value), enum.Enum)


def _places_in(held: Any) -> Iterator[_Place]:
    if isinstance(held, dict):
        is_table = len(held) > _MOST_ENTRIES
        for key in list(held):
            yield _Place(held, key, id(held) if is_table else (id(held), key), can_go=isinstance(key, str))
    elif isinstance(held, (type, ModuleType)):
        attributes = [n for n, value in vars(held).items() if not isinstance(value, MemberDescriptorType)]
        yield from (_Place(held, name, (id(held), name)) for name in attributes)
    elif isinstance(held, FunctionType):
        names = {"__file__", "__path__", *names_in([held.__code__])} & held.__globals__.keys()
        yield from (_Place(held.__globals__, name, (id(held.__globals__), name)) for name in sorted(names))
        yield from (_Place(held, name, None, can_go=False) for name in ("__defaults__", "__kwdefaults__"))
        yield from (_Place(cell, "cell_contents", None, can_go=False) for cell in held.__closure__ or ())
    elif not isinstance(held, CellType):
        kind: type = type(held)
        of_framework = _attributes_of_framework(kind)
        names = {name for name in getattr(held, "__dict__", ()) if name not in of_framework}
        yield from (_Place(vars(held), name, (kind, name)) for name in sorted(names))
        for base in (base for base in kind.__mro__ if "__slots__" in vars(base)):
            slots = [name for name, value in vars(base).items() if isinstance(value, MemberDescriptorType)]
            yield from (_Place(held, name, None, can_go=False) for name in slots)


@functools.cache
def _attributes_of_framework(kind: type) -> set[str]:
    """What torch's own classes keep in an instance, such as a layer's sizes. Exporters read more than eager does."""
    bases = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == "torch"]
    codes = [code for base in bases for value in vars(base).values() for code in _codes_of(value)]
    stored = names_in(code for code in codes if code.co_name in ("__init__", "__setstate__"))
    return stored | set(vars(torch.nn.Module())) if bases else set()


def _codes_of(value: Any) -> list[CodeType]:
    """The code of a function, or of the functions that a method, a property or a decorator wraps."""
    if isinstance(value, (staticmethod, classmethod)):
        return _codes_of(value.__func__)
    if isinstance(value, property):
        return _codes_of(value.fget)
    if type(value) is FunctionType:
        wrapped = _codes_of(getattr(value, "__wrapped__", None))
        return wrapped or [value.__code__]
    return []


def _texts_in(value: Any) -> set[Any]:
    if issubclass(type(value), _TEXT) and not _is_enum(value):
        return {value} if value != "" else set()
    if issubclass(type(value), (tuple, list, set, frozenset)):
        return set().union(*map(_texts_in, value))
    return set().union(*map(_texts_in, value.values())) if type(value) is dict else set()


def _without(text: Any, value: Any) -> Any:
    if text not in _texts_in(value):
        return value
    if isinstance(value, _TEXT):
        return ""
    if isinstance(value, Mapping):
        return {key: _without(text, item) for key, item in value.items()}
    items = [_without(text, item) for item in value]
    return tuple.__new__(type(value), items) if isinstance(value, tuple) else type(value)(items)
