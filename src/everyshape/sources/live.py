"""A model that is, or was, a live object in the caller's process or in a script's."""

from __future__ import annotations

import contextlib
import pickle
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everyshape.sources.base import ModelCode, ModelSource, StandaloneCode
from everyshape.sources.named import resolve
from everyshape.sources.user_code import is_installed, users_code
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError

# The name of the copy in a reproducer, which has only what `forward` reads.
PICKLE = "model.pickle"


@dataclass(frozen=True)
class LiveModel(ModelSource):
    """A pickled copy of a model and its input hook, so that nothing that a worker does reaches them.

    A hook that is not in that pickle is the `named_hook`, as `FILE.py:NAME`, or lies in the `hook_pickle`.
    """

    pickle_path: str
    import_paths: tuple[str, ...]
    named_hook: str | None = None
    hook_pickle: str | None = None
    libraries: tuple[str, ...] = ()

    @classmethod
    @contextlib.contextmanager
    def copied(cls, model: Any, input_hook: Any) -> Iterator[LiveModel]:
        """The copy lasts as long as the block. Raises InputError where the model cannot be pickled."""
        from everyshape.sources.pickling import (  # A worker may lack cloudpickle until `load`.
            import_paths,
            pickle_to,
        )

        with tempfile.TemporaryDirectory(prefix="everyshape-model-") as folder:
            path = Path(folder, "model.pickle")
            if trouble := pickle_to(path, (model, input_hook)):
                raise InputError(
                    f"the model cannot be copied to a worker ({trouble}): "
                    "pass a function that builds it, or name it as 'FILE.py:NAME'"
                )
            yield cls(str(path), import_paths())

    @property
    def home(self) -> str:
        return str(Path.cwd())

    @property
    def imports(self) -> tuple[str, ...]:
        return self.libraries

    def load(self) -> ModelCode:
        sys.path[:] = self.import_paths
        model, input_hook, *changed = _unpickle(self.pickle_path)
        input_hook = _unpickle(self.hook_pickle)[1] if self.hook_pickle else input_hook
        return ModelCode(model, resolve(self.named_hook) if self.named_hook else input_hook, {}, *changed)

    def standalone(self, case: Case | None, variant: str) -> StandaloneCode:
        own = [path for path in self.import_paths if not is_installed(f"{path}/")]
        return StandaloneCode(
            f"import pickle\n\nsys.path += {own!r}", f"pickle.loads((HERE / {PICKLE!r}).read_bytes())[0]"
        )


def _unpickle(path: str) -> Any:
    with users_code("loading the model in a worker"), Path(path).open("rb") as file:
        return pickle.load(file)
