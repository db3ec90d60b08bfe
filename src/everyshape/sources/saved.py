"""A model that torch saved together with its code: a TorchScript file, or an exported program."""

from __future__ import annotations

import importlib
import zipfile
from dataclasses import dataclass
from pathlib import Path

from everyshape.sources.base import ModelCode, ModelSource, StandaloneCode
from everyshape.sources.named import locate, resolve
from everyshape.sources.user_code import users_code
from everyshape.spec.case import Case


@dataclass(frozen=True)
class SavedModel(ModelSource):
    """A file of `torch.jit.save`, or where it `is_program` one of `torch.export.save`."""

    path: str
    is_program: bool
    input_hook: str | None = None

    @classmethod
    def find(cls, name: str, input_hook: str | None = None) -> SavedModel | None:
        """None where the name is of no such file. Its ending does not tell, since people use many."""
        path = Path(name).expanduser()
        try:
            with zipfile.ZipFile(path) as archive:
                members = {member.rpartition("/")[2] for member in archive.namelist()}
        except (OSError, ValueError, zipfile.BadZipFile):
            return None
        is_program = not members.isdisjoint(["archive_format", "serialized_exported_program.json"])
        if not is_program and "constants.pkl" not in members:
            return None
        return cls(str(path.resolve()), is_program, locate(input_hook) if input_hook else None)

    @property
    def home(self) -> str:
        return self.path

    def load(self) -> ModelCode:
        torch = importlib.import_module("torch")
        with users_code(f"loading {Path(self.path).name}"):
            if self.is_program:
                program = torch.export.load(self.path)
                model = (
                    (program.module(), *program.example_inputs)
                    if program.example_inputs
                    else program.module()
                )
            else:
                model = importlib.import_module("everyshape.internals.torch").load_torchscript(self.path)
        return ModelCode(model, resolve(self.input_hook) if self.input_hook else None)

    def standalone(self, case: Case | None, variant: str) -> StandaloneCode:
        if self.is_program:
            model = (
                "(program.module(), *program.example_inputs) if program.example_inputs else program.module()"
            )
            return StandaloneCode(f"program = torch.export.load({self.path!r})", model)
        return StandaloneCode("", f"torch.jit.load({self.path!r}, 'cpu')")
