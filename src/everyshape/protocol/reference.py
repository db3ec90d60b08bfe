"""Requests to a worker that runs the model in eager torch, as the reference."""

from __future__ import annotations

from dataclasses import dataclass

from everyshape.protocol.request import Request
from everyshape.protocol.tensor import Tensors
from everyshape.sources.subject import ModelSpec


@dataclass(frozen=True)
class ModelFacts:
    """What is known of a model once it is built. `weights` is a digest, and `dtypes` are those of its parameters."""

    weights: str
    weight_bytes: int
    dtypes: list[str]
    has_input_hook: bool


@dataclass(frozen=True)
class Survey:
    """What one call shows of a model.

    It is `plain` where an exporter can take it with no adapter, and `positional` where its arguments go by position.
    `constants` are the integers that its code mentions.
    """

    plain: bool
    positional: bool
    constants: list[int]


@dataclass(frozen=True)
class OpenReference(Request[ModelFacts]):
    """Build the model."""

    model: ModelSpec
    threads: int


@dataclass(frozen=True)
class ApplyInputHook(Request[Tensors]):
    """Pass drawn inputs through the model's `make_inputs`."""

    inputs: Tensors
    sizes: dict[str, int]
    seed: int


@dataclass(frozen=True)
class SurveyModel(Request[Survey]):
    """Watch one call."""

    inputs: Tensors


@dataclass(frozen=True)
class RunReference(Request[Tensors]):
    """Compute the right answer, in the model's own precision or in float64."""

    inputs: Tensors
    in_float64: bool = False
