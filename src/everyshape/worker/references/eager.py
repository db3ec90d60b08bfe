"""The original module, run by eager torch."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from everyshape.internals.torch import can_intercept_operators, intercepting, storage_address
from everyshape.protocol.dry_run import TRANSFER_WORK
from everyshape.protocol.errors import LibraryError
from everyshape.protocol.reference import (
    DataReport,
    Fingerprint,
    Measure,
    ModelFacts,
    Perturbation,
    ReferenceOutputs,
    Rerun,
    Survey,
)
from everyshape.protocol.tensor import Tensor, Tensors, guess_work, narrowest
from everyshape.sources.base import ModelSpec
from everyshape.sources.user_code import users_traceback
from everyshape.spec.errors import InputError
from everyshape.worker.building import is_graph_module, seed_everything
from everyshape.worker.coarse_noise import CoarseNoise
from everyshape.worker.data_flow import DataFlow
from everyshape.worker.errors import library_call
from everyshape.worker.jitter import Jitter
from everyshape.worker.model import BuiltModel
from everyshape.worker.noise import FixedNoise, unused_draws
from everyshape.worker.operators import tensors_in
from everyshape.worker.state import InitialState, StateLost
from everyshape.worker.survey import ConstantCollector, WorkCounter, noting_functions
from everyshape.worker.trees import dtype_name, from_torch, to_torch
from everyshape.worker.weights import fingerprints, weights_digest

# The search tries values beside each number in the model's code, so only the first are reported.
_MOST_NUMBERS = 32
# Each changed attribute takes two calls to test, so only the first are tested for being the state that matters.
_MOST_SUSPECTS = 8
# Up to this many numbers in the weights and inputs, threads cost more than they save, and far more on a busy machine.
_FEW_NUMBERS = 2**17
# Testing a call's changes takes two more. Beyond this many numbers that is not repeated once they were only a cache.
_MANY_NUMBERS = 2**21


def _captured_as(module: torch.nn.Module) -> str | None:
    if isinstance(module, torch.jit.ScriptModule):
        return "the TorchScript module"
    return "the captured program" if is_graph_module(module) else None


class Service:
    """The model, with its state put back after each call. Another kind of reference overrides `compute`."""

    # A graph starts afresh at every call, so state that changes the answer is lost in it.
    checks_state = True
    # Whether it is yet to be seen if the model draws noise, which its graph must be given too.
    may_draw = True
    # Once it is known to: the lines whose draws reach no output, and the draws of the latest call.
    _unused_draws: set[str] | None = None
    _noise: FixedNoise | None = None
    _facts: ModelFacts | None = None

    def compute(self, leaves: Sequence[torch.Tensor], module: torch.nn.Module) -> dict[str, Any]:
        threads = self._threads if self._weight_count + sum(map(torch.numel, leaves)) > _FEW_NUMBERS else 1
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        self._noise = None if self._unused_draws is None else FixedNoise(self._unused_draws)
        drawing = intercepting(self._noise) if self._noise else contextlib.nullcontext()
        with self.model.inference(), drawing, library_call():
            returned = self.model.call(leaves, module)
        return self.model.outputs(returned)

    def open(self, model: ModelSpec, threads: int) -> ModelFacts:
        """Build the model. A second call gives it the sizes of its inputs, once those have been inferred."""
        torch.set_num_threads(threads)
        self._spec, self._threads = model, threads
        if self._facts:
            self.model.signature = model.signature
            return self._facts
        self._build(copy_parameters=False)
        self._has_sorts = self._is_harmless = False
        self._stateful: tuple[str, ...] = ()
        self._facts = ModelFacts(
            weights=weights_digest(self.model.module),
            weight_bytes=sum(p.numel() * p.element_size() for p in self.model.module.parameters()),
            has_input_hook=self.model.input_hook is not None,
            follows_operators=can_intercept_operators(),
            captured_as=_captured_as(self.model.module),
        )
        return self._facts

    def apply_input_hook(self, inputs: Tensors, sizes: dict[str, int], seed: int) -> Tensors:
        """Pass drawn inputs through the model's `make_inputs`."""
        tensors = {name: to_torch(tensor) for name, tensor in inputs.items()}
        assert self.model.input_hook is not None
        seed_everything(seed)
        try:
            replaced = self.model.input_hook(tensors, dict(sizes))
        except Exception as error:
            cause = users_traceback(error)
            raise InputError(f"make_inputs raised an error at {sizes}:\n{cause}") from None
        if not isinstance(replaced, Mapping) or not set(replaced) <= set(inputs):
            raise InputError(f"make_inputs must return a dict with some of the inputs {', '.join(inputs)}")
        made = {name: from_torch(value) for name, value in {**tensors, **replaced}.items()}
        for name, tensor in made.items():
            given, declared = ((t.dtype, t.array.shape) for t in (tensor, inputs[name]))
            if given != declared:
                raise InputError(f"make_inputs gave {name} as {given}, but it is declared as {declared}")
        return made

    def survey(self, inputs: Tensors) -> Survey:
        """Run one call, and report how the model is called and the numbers in its code."""
        leaves, collector, module = self.model.leaves(inputs), ConstantCollector(), self.model.module
        with self._restoring():
            with collector.watching(), self.model.inference(), library_call():
                returned = self.model.call(leaves)
            self.model.check_ignored(returned)
            numbers = list(dict.fromkeys(collector.numbers(module)))[:_MOST_NUMBERS]
            plain, has_example = self.model.is_plain(returned), self.model.example_call is not None
            return Survey(plain, self.model.positional, collector.constants(module), numbers, has_example)

    def list_functions(self, inputs: Tensors) -> dict[str, list[str]]:
        """Name the torch functions that one call uses, each with the modes that it was given."""
        leaves = self.model.leaves(inputs)
        with self._restoring(), self.model.inference(), library_call(), noting_functions() as called:
            self.model.call(leaves)
        return called

    def measure(self, inputs: Tensors) -> Measure:
        """Count the work of one call."""
        leaves, counter, module = self.model.leaves(inputs), WorkCounter(), self.model.module
        counting = intercepting(counter) if can_intercept_operators() else contextlib.nullcontext()
        with self._restoring():
            try:
                with counting:
                    outputs = self.compute(leaves, module)
            except LibraryError:
                # Some models run only where their operators are not intercepted.
                self._restore()
                outputs, counter = self.compute(leaves, module), WorkCounter()
        dtypes = {*counter.dtypes, *(dtype_name(weight) for weight in module.parameters())}
        if any("quantized" in type(part).__module__ for part in module.modules()):
            dtypes.add("int8")
        work = counter.work or guess_work(sum(weight.numel() for weight in module.parameters()), inputs)
        is_finite = not any(output.isnan().any() for output in tensors_in(outputs))
        work += TRANSFER_WORK * sum(map(torch.numel, [*leaves, *tensors_in(outputs)]))
        return Measure(work, narrowest(dtypes), is_finite)

    def run(self, inputs: Tensors, after: Tensors | None = None) -> ReferenceOutputs:
        """Compute the outputs, and check whether an earlier call, on these inputs or those in `after`, changes them."""
        try:
            outputs = self._first_call(inputs) if self.may_draw else self._call(inputs)
        except BaseException:
            self._restore()
            raise
        changed, draws = self._restore(), self._noise.count if self._noise else 0
        is_large = self._weight_count + sum(tensor.array.size for tensor in inputs.values()) > _MANY_NUMBERS
        is_doubtful = changed and not (is_large and self._is_harmless)
        if not self.checks_state or not (is_doubtful or after):
            return ReferenceOutputs(outputs, (), changed, draws)
        earlier = after or inputs
        is_lost = not self._gives(outputs, earlier, inputs) and self._gives(outputs, None, inputs)
        self._is_harmless = changed and not (is_lost or self._stateful)
        if is_lost and not self._stateful:
            self._stateful = self._state_that_matters(outputs, earlier, inputs)
        return ReferenceOutputs(outputs, self._stateful if is_lost else (), changed, draws)

    def rerun(
        self,
        inputs: Tensors,
        perturbations: list[Perturbation],
        preferred: list[Tensor],
        one_pass: bool = False,
    ) -> list[Rerun]:
        """Compute the outputs with other rounding, once for each of the `perturbations`.

        Ties go to the `preferred` indices where those are valid.
        With `one_pass`, a layer norm rounds as it does where its variance is the mean square less the squared mean.
        """
        indices = [to_torch(tensor).long() for tensor in preferred]
        reruns, coarse = [], None
        for perturbation in perturbations:
            rerun = (
                self._jittered(inputs, perturbation, indices, one_pass) if can_intercept_operators() else None
            )
            if rerun is None:
                coarse = coarse or CoarseNoise(inputs, self._fresh_outputs, perturbation.has_equal_values)
                rerun = coarse.rerun(perturbation.seed)
            reruns.append(rerun)
        return reruns

    def follow(self, inputs: Tensors) -> DataReport | None:
        """Follow the inputs' values through one call. The reply is None where that cannot be done."""
        if not can_intercept_operators():
            return None
        leaves = self.model.leaves(inputs)
        flow = DataFlow(dict(zip(self.model.names, leaves)))
        conversions = flow.watching_conversions()
        with self._restoring(), intercepting(flow), conversions, self.model.inference(), library_call():
            returned = self.model.call(leaves)
        sources = {name: flow.sources_of(leaf) for name, leaf in self.model.outputs(returned).items()}
        return DataReport(flow.tests, flow.lookups, flow.path, flow.sized_by_data, sources)

    def force(self, inputs: Tensors, test: str) -> Tensors:
        """Compute the outputs with the branch that has this key in a `DataReport` taken the other way."""
        leaves = self.model.leaves(inputs)
        with self._restoring(), intercepting(DataFlow(dict(zip(self.model.names, leaves)), forced=test)):
            return {name: from_torch(leaf) for name, leaf in self.compute(leaves, self.model.module).items()}

    def fingerprint(self) -> list[Fingerprint]:
        """Describe the parameters that an export would hold unchanged."""
        return fingerprints(self.model.module)

    def _build(self, copy_parameters: bool) -> None:
        self.model = BuiltModel(self._spec)
        self._weight_count = sum(map(torch.numel, self.model.module.parameters()))
        self._state = InitialState(self.model.module, copy_parameters)
        self._wide: torch.nn.Module | None = None
        self._weights: set[int] | None = None

    def _call(self, inputs: Tensors) -> Tensors:
        outputs = self.compute(self.model.leaves(inputs), self.model.module)
        return {name: from_torch(leaf) for name, leaf in outputs.items()}

    def _first_call(self, inputs: Tensors) -> Tensors:
        """From here on the model's draws are fixed, if any reaches an output."""
        before = torch.get_rng_state()
        outputs = self._call(inputs)
        self.may_draw = False
        if torch.equal(before, torch.get_rng_state()) or not can_intercept_operators():
            return outputs
        self._restore()
        self._unused_draws = unused_draws(lambda: self.compute(self.model.leaves(inputs), self.model.module))
        if self._unused_draws is None:
            return outputs
        self._restore()
        return self._call(inputs)

    def _restore(self) -> bool:
        """Put the model back as it was built, and say whether there was anything to do."""
        try:
            return self._state.restore()
        except StateLost:
            self._build(copy_parameters=True)
            return True

    @contextlib.contextmanager
    def _restoring(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._restore()

    def _gives(
        self, outputs: Tensors, earlier: Tensors | None, inputs: Tensors, undone: int | None = None
    ) -> bool:
        """Whether the model gives these outputs after an earlier call, one of whose changes may be `undone`."""
        with self._restoring(), contextlib.suppress(LibraryError):
            if earlier:
                self._call(earlier)
            if undone is not None:
                for part in self._state.changes()[undone : undone + 1]:
                    part.restore()
            again = self._call(inputs)
            return again.keys() == outputs.keys() and all(
                np.array_equal(again[name].array, tensor.array, equal_nan=tensor.is_float)
                for name, tensor in outputs.items()
            )
        return False

    def _state_that_matters(self, outputs: Tensors, earlier: Tensors, inputs: Tensors) -> tuple[str, ...]:
        with self._restoring(), contextlib.suppress(LibraryError):
            self._call(earlier)
            changes = [part.changed() for part in self._state.changes()]
            self._restore()
            tried = changes[:_MOST_SUSPECTS]
            enough = next(
                (paths for i, paths in enumerate(tried) if self._gives(outputs, earlier, inputs, i)), None
            )
            return tuple(enough or [path for paths in changes for path in paths])
        return ()

    def _jittered(
        self, inputs: Tensors, perturbation: Perturbation, preferred: list[torch.Tensor], one_pass: bool
    ) -> Rerun | None:
        """None where the model does not run under the jitter, as with an operator that takes functions."""
        if self._weights is None:
            module = self.model.module
            self._weights = set(map(storage_address, [*module.parameters(), *module.buffers()]))
        side = perturbation.tie_side if self._has_sorts else None
        jitter = Jitter(perturbation, self._weights, () if side else preferred, side, one_pass)
        leaves = self.model.leaves(inputs)
        jitter.note_moved(leaves if perturbation.coarse else ())
        with self._restoring(), contextlib.suppress(LibraryError):
            with intercepting(jitter):
                outputs = self.compute(leaves, self.model.module)
            jitter.note_use(tensors_in(outputs))
            self._has_sorts |= jitter.ties.sorts
            tensors = {name: from_torch(leaf) for name, leaf in outputs.items()}
            return Rerun(tensors, jitter.can_jump, jitter.ties.orders, jitter.strength)
        return None

    def _fresh_outputs(self, inputs: Tensors, in_float64: bool) -> Tensors:
        if not in_float64:
            with self._restoring():
                return self._call(inputs)
        leaves = [x.double() if x.is_floating_point() else x for x in self.model.leaves(inputs)]
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            if self._wide is None:
                with library_call():
                    self._wide = copy.deepcopy(self.model.module).double()
            return {name: from_torch(leaf) for name, leaf in self.compute(leaves, self._wide).items()}
        finally:
            torch.set_default_dtype(default)
