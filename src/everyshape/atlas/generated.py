"""A model that a generated case file defines. The file is never written anywhere."""

from __future__ import annotations

import functools
import linecache
import sys
from dataclasses import dataclass
from types import ModuleType

from everyshape.sources.base import ModelCode
from everyshape.sources.case_file import CaseFile
from everyshape.sources.user_code import users_code


@dataclass(frozen=True)
class GeneratedCase(CaseFile):
    """A case file whose `path` is only its name in tracebacks."""

    def load(self) -> ModelCode:
        case = _execute(self.path, self.text).case
        return ModelCode(case.module, case.make_inputs, case.variants)

    def whole_text(self) -> str:
        return self.text

    def _is_shipped(self) -> bool:
        return True


@functools.cache
def _execute(path: str, text: str) -> ModuleType:
    # Tracebacks, the exporters and `fix` all read source through this cache. With no time, an entry stays.
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    module = sys.modules["atlas_case"] = ModuleType("atlas_case")
    module.__file__ = path
    with users_code(f"importing {path}"):
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    return module
