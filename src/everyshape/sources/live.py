"""A model that is a live object in the caller's process."""

from __future__ import annotations

import contextlib
import importlib.machinery
import marshal
import pickle
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from everyshape.sources.base import ModelCode, ModelSource, StandaloneCode
from everyshape.sources.user_code import installed_name, users_code
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError


@dataclass(frozen=True)
class LiveModel(ModelSource):
    """A pickled copy of the caller's model and input hook, so that nothing that a worker does reaches them."""

    pickle_path: str
    import_paths: tuple[str, ...]

    @classmethod
    @contextlib.contextmanager
    def copied(cls, model: Any, input_hook: Any) -> Iterator[LiveModel]:
        """The copy lasts as long as the block. Raises InputError where the model cannot be pickled."""
        with tempfile.TemporaryDirectory(prefix="everyshape-model-") as folder:
            path = Path(folder, "model.pickle")
            try:
                with _unimportable_modules_by_value(), path.open("wb") as file:
                    _ModelPickler(file).dump((model, input_hook))
            except OSError:
                raise
            except Exception as error:
                raise InputError(
                    f"the model cannot be copied to a worker ({type(error).__name__}: {error}): "
                    "pass a function that builds it, or name it as 'FILE.py:NAME'"
                ) from None
            yield cls(str(path), tuple(str(Path(entry).absolute()) for entry in sys.path))

    @property
    def home(self) -> str:
        return str(Path.cwd())

    def load(self) -> ModelCode:
        sys.path[:] = self.import_paths
        with users_code("loading the model in a worker"), Path(self.pickle_path).open("rb") as file:
            model, input_hook = pickle.load(file)
        return ModelCode(model, input_hook)

    def standalone(self, case: Case, variant: str) -> StandaloneCode:
        own = [path for path in self.import_paths if not _is_installed(f"{path}/")]
        return StandaloneCode(
            f"import pickle\n\nsys.path += {own!r}",
            'pickle.loads((HERE / "model.pickle").read_bytes())[0]',
            files={"model.pickle": Path(self.pickle_path)},
        )


class _ModelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle's pickler, which here keeps file names, and takes from torch what torch would not give."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file name, which a diagnosis points at.
            return marshal.loads, (marshal.dumps(value),)
        if sys.modules.get("torch"):  # The caller's import: the host makes none of its own.
            from everyshape.internals.torch import reduce_for_cpu

            if reduced := reduce_for_cpu(value):
                return reduced
        return super().reducer_override(value)


def _is_installed(path: str) -> bool:
    return bool(installed_name(f"{path}_")) or path.startswith(
        (str(Path(sys.prefix, "lib")), str(Path(sys.base_prefix, "lib")))
    )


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
    if not Path(file).is_absolute() or _is_installed(file):
        return False
    top = name.partition(".")[0]
    found = importlib.machinery.PathFinder.find_spec(top)
    if found is None:
        # An editable install has a finder of its own.
        return not any("editable" in repr(f).lower() and f.find_spec(top, None) for f in sys.meta_path)
    return found.origin != file and not file.startswith(tuple(found.submodule_search_locations or ()))
