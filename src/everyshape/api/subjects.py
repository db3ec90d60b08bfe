"""Turn a user's model, live or named, into a subject that workers can build."""

import contextlib
import importlib.machinery
import io
import marshal
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from everyshape.spec.errors import InputError

_SAVED_MODELS = (".onnx", ".pt", ".pt2", ".pth", ".ckpt", ".safetensors")


def locate(reference: str) -> str:
    """`FILE.py:NAME` with the file made absolute, or `package.module:NAME` as it is."""
    home, colon, name = (part.strip() for part in reference.rpartition(":"))
    home = home.removesuffix(":")
    if Path(home or name).suffix.lower() in _SAVED_MODELS and (not home or Path(home).is_file()):
        raise InputError(
            f"{home or name} is a saved model, and its code is needed: name a function that loads it, "
            "like model.py:load. An ONNX file goes beside that, with --onnx"
        )
    if not colon or not home or not all(part.isidentifier() for part in name.removesuffix("()").split(".")):
        example = f"{reference}:Model" if reference.endswith(".py") else "model.py:Model"
        raise InputError(f"cannot read {reference!r}: name a file and something in it, like {example}")
    path = Path(home).expanduser()
    if path.suffix != ".py" and all(part.isidentifier() for part in home.split(".")) and not path.is_file():
        return f"{home}:{name.removesuffix('()')}"
    if not path.is_file():
        raise InputError(f"there is no file {home}: check the path")
    return f"{path.resolve()}:{name.removesuffix('()')}"


def pickle_live(model: Any, hook: Any, folder: Path) -> dict[str, Any]:
    """Workers get a copy, so nothing that they do reaches the caller's module."""
    path = folder / "model.pickle"
    try:
        with _unimportable_modules_by_value(), path.open("wb") as file:
            _ModelPickler(file).dump((model, hook))
    except OSError:
        raise
    except Exception as error:
        raise InputError(
            f"the model cannot be copied to a worker ({type(error).__name__}: {error}): "
            "pass a function that builds it, or name it as 'FILE.py:NAME'"
        ) from None
    return {"pickle": str(path), "sys_path": [str(Path(entry).absolute()) for entry in sys.path]}


class _ModelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also copies the modules that torch refuses to pickle: scripted ones, and parametrised ones."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file name, which a diagnosis points at.
            return marshal.loads, (marshal.dumps(value),)
        torch = sys.modules.get("torch")  # The caller's import: the host has none of its own.
        if torch and isinstance(value, torch.jit.ScriptModule):
            saved, jit = io.BytesIO(), torch.jit._serialization  # torch 2.16 drops the public names.
            jit.save(value, saved)
            return jit.load, (io.BytesIO(saved.getvalue()), "cpu")
        if torch and isinstance(value, torch.nn.Module) and "parametrizations" in value._modules:
            return object.__new__, (type(value),), vars(value)
        return super().reducer_override(value)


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
    if not Path(file).is_absolute() or file.startswith((sys.prefix, sys.base_prefix)) or "-packages" in file:
        return False
    top = name.partition(".")[0]
    found = importlib.machinery.PathFinder.find_spec(top)
    if found is None:
        # An editable install has a finder of its own.
        return not any("editable" in repr(f).lower() and f.find_spec(top, None) for f in sys.meta_path)
    return found.origin != file and not file.startswith(tuple(found.submodule_search_locations or ()))
