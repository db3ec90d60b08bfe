"""An architecture of the atlas: a narrow model, of which each part is searched as `check hf:NAME` searches it."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from everyshape.sources.base import ModelCode, ModelSource, StandaloneCode
from everyshape.sources.shipped import PACKAGE
from everyshape.sources.subject import Subject
from everyshape.spec.case import Case, Definition

# The fields of a part's spec that a `Case` declares. The others are what inference has found besides.
DECLARED = ("inputs", "dims", "where", "example", "ignore_padding")


@dataclass(frozen=True)
class NarrowModel(ModelSource):
    """One `part` of a class of transformers, with random weights and these `settings` in its configuration."""

    model_class: str
    part: str
    settings: Mapping[str, Any]

    @property
    def home(self) -> str:
        return self.model_class

    @property
    def imports(self) -> tuple[str, ...]:
        return (
            "transformers.modeling_utils",
            "transformers.models.auto.modeling_auto",
            "transformers.generation.utils",
        )

    def load(self) -> ModelCode:
        build = importlib.import_module("everyshape.worker.hub").build_with_random_weights
        return ModelCode(functools.partial(build, self.model_class, self.part, **self.settings))

    def standalone(self, case: Case | None, variant: str) -> StandaloneCode:
        files = {"hub.py": PACKAGE / "worker" / "hub.py"}
        return StandaloneCode(f"import hub\n\n\n{self.whole_text()}", "model", files=files)

    def plain_code(self) -> str:
        """The whole model, as a reader would build it."""
        lines = "".join(f"        {name}={value!r},\n" for name, value in self.settings.items())
        kind = f"transformers.{self.model_class}"
        body = f"    config = {kind}.config_class(\n{lines}    )\n    return {kind}(config).eval()"
        return f"import transformers\n\n\ndef model():\n{body}\n"

    def whole_text(self) -> str:
        arguments = [
            repr(self.model_class),
            repr(self.part),
            *(f"{k}={v!r}" for k, v in self.settings.items()),
        ]
        lines = "".join(f"        {argument},\n" for argument in arguments)
        return f"def model():\n    return hub.build_with_random_weights(\n{lines}    )"


@dataclass(frozen=True)
class ArchitectureSpec:
    """One architecture, as atlas/models.json has it.

    `config` is what differs from the default configuration, and `real` has the true value of each shrunk field.
    The `checkpoints` all have its geometry. Where none could be read, `likened_to` is the one that transformers names.
    """

    kind: str
    model_class: str
    config: Mapping[str, Any]
    real: Mapping[str, Any]
    parts: Mapping[str, Mapping[str, Any]]
    checkpoints: Sequence[str] = field(default_factory=list)
    likened_to: str | None = None

    def in_short(self) -> str:
        if self.checkpoints:
            whose = ", ".join(self.checkpoints)
        else:
            likened = f", which its docs liken to {self.likened_to}" if self.likened_to else ""
            whose = f"transformers' default configuration{likened}"
        return f"{self.kind.capitalize()}, with the windows, strides and limits of {whose}."

    def summary(self) -> str:
        shrunk = ", ".join(f"`{name}` {self.config[name]} for {old}" for name, old in self.real.items())
        return f"{self.in_short()} Its weights are random, and it is narrower and shallower: {shrunk}."

    def subject(self, case_id: str, part: str) -> Subject:
        source, spec = NarrowModel(self.model_class, part, self.config), self.parts[part]
        declared = {name: spec[name] for name in DECLARED if name in spec}
        case = Case(Definition("model"), **declared, requires=["transformers"])
        inferred = {name: value for name, value in spec.items() if name not in DECLARED}
        summary = self.summary()
        return Subject(
            case_id, case, source, summary, text=source.plain_code(), inferred=inferred, is_generated=True
        )
