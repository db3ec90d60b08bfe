"""A Hugging Face model, by its name or its folder."""

from __future__ import annotations

import contextlib
import functools
import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everyshape.sources.base import ModelCode, ModelSource, StandaloneCode
from everyshape.sources.named import resolve
from everyshape.sources.shipped import PACKAGE
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError

PREFIX = "hf:"


@dataclass(frozen=True)
class HubModel(ModelSource):
    """One `part` of a model, as worker/hub.py names them. A `name` on the hub may end in `@REVISION`."""

    name: str
    part: str = "model"
    input_hook: str | None = None

    @classmethod
    def find(cls, text: str, input_hook: str | None = None) -> HubModel:
        """Raises InputError."""
        name = text[len(PREFIX) :].strip()
        if name and (folder := _folder(name)):
            return cls(str(folder), input_hook=input_hook)
        if not name or name.startswith("@") or name.endswith("@"):
            raise InputError(
                "name a model after hf:, like hf:distilbert/distilgpt2 or hf:distilbert/distilgpt2@REVISION"
            )
        # transformers would load the folder, and pass over the revision.
        for place in (name.partition("@")[0], name.rpartition("@")[0]):
            if place and _folder(place):
                raise InputError(f"{place} is a folder, which has no revisions: name it without one")
        return cls(name, input_hook=input_hook)

    @property
    def home(self) -> str:
        return self.name

    def load(self) -> ModelCode:
        return ModelCode(
            functools.partial(_build, self.name, self.part),
            resolve(self.input_hook) if self.input_hook else None,
        )

    def standalone(self, case: Case | None, variant: str) -> StandaloneCode:
        model = f"lambda: hub.build({self.name!r}, {self.part!r})"
        return StandaloneCode("import hub", model, files={"hub.py": PACKAGE / "worker" / "hub.py"})


def _folder(text: str) -> Path | None:
    # A name may be too long for a path, or start with the ~ of no user.
    with contextlib.suppress(OSError, RuntimeError):
        if (path := Path(text).expanduser()).is_dir():
            return path.resolve()
    return None


def _build(name: str, part: str) -> Any:
    hub = importlib.import_module("everyshape.worker.hub")
    try:
        return hub.build(name, part)
    except hub.Refused as refusal:
        raise InputError(str(refusal)) from None
