"""The worker that reads a model's interface and saved samples, both of which need torch."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from everyshape.protocol.example import ModelInterface
from everyshape.protocol.tensor import Tensors
from everyshape.sources.base import ModelSource
from everyshape.spec.errors import InputError
from everyshape.spec.samples import check_sample_shapes, unfit_sample
from everyshape.spec.tensors import ITEM_BYTES
from everyshape.worker.building import build_with_example, seed_everything
from everyshape.worker.calls import example_of, parameter_names
from everyshape.worker.errors import library_call
from everyshape.worker.trees import dtype_name, flatten, from_torch


class Service:
    """Builds a model or reads a file, and keeps nothing."""

    def describe(self, source: ModelSource) -> ModelInterface:
        """Build a model, and say how it is called."""
        seed_everything(0)
        module, call, dynamic_shapes = build_with_example(source.load().model)
        dtype = next(
            (weight.dtype for weight in module.parameters() if weight.is_floating_point()), torch.float32
        )
        example = example_of(call, dynamic_shapes) if call else None
        return ModelInterface(parameter_names(module), example, str(dtype).removeprefix("torch."))

    def list_hub_parts(self, name: str, graph_inputs: list[str] | None) -> list[str]:
        """Name the parts of a Hugging Face model that are to be checked, or the one that has a graph's inputs."""
        from everyshape.worker import hub

        try:
            return hub.parts_of(name, graph_inputs)
        except hub.Refused as refusal:
            raise InputError(str(refusal)) from None

    def read(self, path: str) -> list[Tensors]:
        """Read the samples in a file of `torch.save`: one, or each dict or tuple of a list."""
        with library_call():
            saved = torch.load(path, map_location="cpu", weights_only=True)
        is_several = isinstance(saved, list) and all(isinstance(item, (Mapping, tuple)) for item in saved)
        samples = [
            {name: leaf for name, leaf in flatten(sample) if isinstance(leaf, torch.Tensor)}
            for sample in (saved if is_several else [saved])
        ]
        leaves = [pair for sample in samples for pair in sample.items()]
        for name, leaf in leaves:
            if (dtype := dtype_name(leaf)) not in ITEM_BYTES and not leaf.is_quantized:
                raise unfit_sample(path, name, dtype)
        # A view, a sparse tensor or one that is saved many times is small in the file, and whole once it is copied.
        with library_call():
            check_sample_shapes(path, [(leaf.shape, leaf.element_size()) for _, leaf in leaves])
        return [{name: from_torch(leaf) for name, leaf in sample.items()} for sample in samples]
