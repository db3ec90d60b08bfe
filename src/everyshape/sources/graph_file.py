"""A model of which there is only a graph."""

from __future__ import annotations

from dataclasses import dataclass

from everyshape.sources.base import ModelCode, ModelSource, StandaloneCode
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError


@dataclass(frozen=True)
class GraphModel(ModelSource):
    """An ONNX file whose answers are taken to be right.

    It `is_own_reference` where it is also the graph being checked.
    """

    path: str
    is_own_reference: bool

    @property
    def home(self) -> str:
        return self.path

    def load(self) -> ModelCode:
        raise InputError(f"{self.path} is a graph, and this needs a torch model: name one with --against")

    def standalone(self, case: Case | None, variant: str) -> StandaloneCode:
        return StandaloneCode("", "None")
