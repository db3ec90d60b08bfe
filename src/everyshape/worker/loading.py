"""Import a user's or a case's code, and build a fresh module from it."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import pickle
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from everyshape.spec.case import ORIGINAL
from everyshape.spec.errors import InputError, hint
from everyshape.worker.errors import their_traceback


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed, less its slow bookkeeping for GPUs.


class Source:
    """The code behind a subject's `origin`: its module, its input hook and its workarounds."""

    def __init__(self, origin: Mapping[str, Any]) -> None:
        self._variants: Mapping[str, Any] = {}
        # A worker is ended by a signal, which would lose what the model printed into a buffer.
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        seed_everything(0)
        if "case" in origin:
            case = _import_file(Path(origin["case"]), first_on_path=False).case
            self._model, self.hook, self._variants = case.module, case.make_inputs, case.variants
        elif "pickle" in origin:
            sys.path[:] = origin["sys_path"]
            with _their_code("loading the model in a worker"), Path(origin["pickle"]).open("rb") as file:
                self._model, self.hook = pickle.load(file)
        else:
            self._model = _resolve(origin["name"])
            self.hook = _resolve(origin["hook"]) if origin.get("hook") else None

    def original(self) -> torch.nn.Module:
        return _build(self._model)

    def variant(self, name: str, original: torch.nn.Module) -> torch.nn.Module:
        if name != ORIGINAL and name not in self._variants:
            raise InputError(f"the case file changed during the run, and has no workaround {name}: run again")
        if name == ORIGINAL or self._variants[name].module is None:
            return original
        variant = _build(self._variants[name].module)
        _share_weights(name, original, variant)
        return variant

    def patch(self, name: str) -> Callable[[Any], Any] | None:
        return None if name == ORIGINAL else self._variants[name].patch


@contextlib.contextmanager
def _their_code(doing: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{doing} raised an error; fix that first:\n{their_traceback(error)}") from None


@functools.cache
def _import_file(path: Path, first_on_path: bool = True) -> ModuleType:
    sys.argv[:] = [str(path)]
    sys.path.insert(0 if first_on_path else len(sys.path), str(path.parent))
    sys.path.append(str(Path.cwd()))
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    with _their_code(f"importing {path.name}"):
        if len(parts) > 1 and parts[0] not in sys.modules and all(part.isidentifier() for part in parts):
            sys.path[0:1] = [str(root), sys.path[0]]
            return importlib.import_module(".".join(parts).removesuffix(".__init__"))
        name = path.stem if first_on_path and path.stem not in sys.modules else f"{path.stem}_"
        loader = importlib.machinery.SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return module


def _resolve(reference: str) -> Any:
    """The object that `FILE.py:NAME` or `package.module:NAME` names."""
    home, _, name = reference.rpartition(":")
    if Path(home).is_absolute():
        found: Any = _import_file(Path(home))
    else:
        sys.path.insert(0, str(Path.cwd()))
        with _their_code(f"importing {home}"):
            try:
                found = importlib.import_module(home)
            except ModuleNotFoundError as error:
                if not f"{home}.".startswith(f"{error.name}."):
                    raise
                raise InputError(
                    f"there is no module {home!r} for {sys.executable}: install it, or name a file as FILE.py:NAME"
                ) from None
    for part in name.split("."):
        if not hasattr(found, part):
            public = [
                known for known in dir(found) if callable(getattr(found, known, None)) and known[0] != "_"
            ]
            raise InputError(f"{Path(home).name} has no {part!r}: {hint(part, public)}")
        found = getattr(found, part)
    return found


def _build(model: Any) -> torch.nn.Module:
    name = getattr(model, "__name__", type(model).__name__)
    seed_everything(0)
    if not isinstance(model, torch.nn.Module) and callable(model):
        try:
            inspect.signature(model).bind()
        except TypeError as error:
            raise InputError(
                f"{name} cannot be built without arguments ({error}): name a function that returns the module"
            ) from None
        except ValueError:
            pass  # A builtin has no signature to check.
        with _their_code(f"building {name}"):
            model = model()
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"{name} gives a {type(model).__name__}, not a torch.nn.Module: name a module class, "
            "an instance, or a function that returns one"
        )
    if any(type(weight).__name__.startswith("Uninitialized") for weight in model.parameters()):
        raise InputError(f"{name} has lazy layers without weights: call it once, so that they get them")
    with _their_code(f"moving {name} to the CPU"):
        model.cpu().eval()
    return model


def _share_weights(name: str, original: torch.nn.Module, variant: torch.nn.Module) -> None:
    theirs, ours = original.state_dict(), variant.state_dict()
    shared = {key: value for key, value in theirs.items() if key in ours and ours[key].shape == value.shape}
    unmatched = {key for module in (original, variant) for key, _ in module.named_parameters()} - set(shared)
    if unmatched:
        raise InputError(
            f"workaround {name} must have the original's parameters, by name and shape; "
            f"unmatched: {', '.join(sorted(unmatched))}"
        )
    variant.load_state_dict(shared, strict=False)
