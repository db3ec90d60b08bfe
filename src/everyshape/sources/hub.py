"""A Hugging Face model, by its name or its folder."""

from __future__ import annotations

import functools
import importlib
from dataclasses import dataclass
from pathlib import Path

from everyshape.sources.base import ModelCode, ModelSource, StandaloneCode
from everyshape.sources.named import resolve
from everyshape.sources.shipped import PACKAGE
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError

PREFIX = "hf:"


@dataclass(frozen=True)
class HubModel(ModelSource):
    """One `part` of a model, as worker/hub.py names them."""

    name: str
    part: str = "model"
    input_hook: str | None = None

    @classmethod
    def find(cls, text: str, input_hook: str | None = None) -> HubModel:
        """Raises InputError."""
        name = text[len(PREFIX) :].strip()
        if not name:
            raise InputError("name a model after hf:, like hf:distilbert/distilgpt2")
        folder = Path(name).expanduser()
        return cls(str(folder.resolve()) if folder.is_dir() else name, input_hook=input_hook)

    @property
    def home(self) -> str:
        return self.name

    def load(self) -> ModelCode:
        build = importlib.import_module("everyshape.worker.hub").build
        return ModelCode(
            functools.partial(build, self.name, self.part),
            resolve(self.input_hook) if self.input_hook else None,
        )

    def standalone(self, case: Case, variant: str) -> StandaloneCode:
        model = f"lambda: hub.build({self.name!r}, {self.part!r})"
        return StandaloneCode("import hub", model, files={"hub.py": PACKAGE / "worker" / "hub.py"})
