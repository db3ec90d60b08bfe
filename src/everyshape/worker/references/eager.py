"""The original module, run by eager torch."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from everyshape.protocol.reference import (
    ApplyInputHook,
    ModelFacts,
    OpenReference,
    RunReference,
    Survey,
    SurveyModel,
)
from everyshape.protocol.tensor import Tensors
from everyshape.sources.user_code import users_traceback
from everyshape.spec.errors import InputError
from everyshape.worker.building import seed_everything
from everyshape.worker.constants import ConstantCollector
from everyshape.worker.errors import library_call
from everyshape.worker.model import Model
from everyshape.worker.trees import from_torch, to_torch
from everyshape.worker.weights import weights_digest


class Service:
    """The handlers of the requests in `protocol.reference`. Another kind of reference overrides `compute`."""

    def compute(self, leaves: Sequence[torch.Tensor], module: torch.nn.Module) -> dict[str, Any]:
        with library_call(), torch.no_grad():
            returned = self.model.call(leaves, module)
        return self.model.outputs(returned)

    @OpenReference.handler
    def open(self, request: OpenReference) -> ModelFacts:
        torch.set_num_threads(request.threads)
        self.model = Model(request.model)
        self._wide: torch.nn.Module | None = None
        parameters = list(self.model.module.parameters())
        return ModelFacts(
            weights=weights_digest(self.model.module),
            weight_bytes=sum(p.numel() * p.element_size() for p in parameters),
            dtypes=sorted({str(p.dtype).removeprefix("torch.") for p in parameters}),
            has_input_hook=self.model.input_hook is not None,
        )

    @ApplyInputHook.handler
    def apply_input_hook(self, request: ApplyInputHook) -> Tensors:
        inputs, tensors = request.inputs, {name: to_torch(tensor) for name, tensor in request.inputs.items()}
        assert self.model.input_hook is not None
        seed_everything(request.seed)
        try:
            replaced = self.model.input_hook(tensors, dict(request.sizes))
        except Exception as error:
            cause = users_traceback(error)
            raise InputError(f"make_inputs raised an error at {request.sizes}:\n{cause}") from None
        if not isinstance(replaced, Mapping) or not set(replaced) <= set(inputs):
            raise InputError(f"make_inputs must return a dict with some of the inputs {', '.join(inputs)}")
        made = {name: from_torch(value) for name, value in {**tensors, **replaced}.items()}
        for name, tensor in made.items():
            given, declared = ((t.dtype, t.array.shape) for t in (tensor, inputs[name]))
            if given != declared:
                raise InputError(f"make_inputs gave {name} as {given}, but it is declared as {declared}")
        return made

    @SurveyModel.handler
    def survey(self, request: SurveyModel) -> Survey:
        leaves, collector = self.model.leaves(request.inputs), ConstantCollector()
        with collector.watching(), library_call(), torch.no_grad():
            returned = self.model.call(leaves)
        self.model.check_ignored(returned)
        return Survey(
            self.model.is_plain(returned), self.model.positional, collector.constants(self.model.module)
        )

    @RunReference.handler
    def run(self, request: RunReference) -> Tensors:
        leaves = self.model.leaves(request.inputs)
        outputs = self._in_float64(leaves) if request.in_float64 else self.compute(leaves, self.model.module)
        return {name: from_torch(leaf) for name, leaf in outputs.items()}

    def _in_float64(self, leaves: Sequence[torch.Tensor]) -> dict[str, Any]:
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            if self._wide is None:
                with library_call():
                    self._wide = copy.deepcopy(self.model.module).double()
            return self.compute([x.double() if x.is_floating_point() else x for x in leaves], self._wide)
        finally:
            torch.set_default_dtype(default)
