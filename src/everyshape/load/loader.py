"""The steps that every kind of target shares on its way to a problem: asking torch, and describing the inputs."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from everyshape.engine.factories import new_reference
from everyshape.engine.graphs.files import describe_file
from everyshape.engine.references.base import Reference, ReferenceLost
from everyshape.engine.targets import cells_of, torches_of
from everyshape.engine.workspace import Workspace
from everyshape.events import Preparing
from everyshape.evidence import Entry, Note
from everyshape.exporters import TORCH_ALONE
from everyshape.graph_sources import UserFile
from everyshape.infer.draft import Draft, Structure, override
from everyshape.infer.samples import Sample, bind_sample, read_samples
from everyshape.infer.spec import example_sample, infer, names_only, sample_notes
from everyshape.load.overwritten import Overwritten
from everyshape.options import Options
from everyshape.problem import InputSpec, Problem
from everyshape.processes.services import ExampleService
from everyshape.processes.worker import Proxy
from everyshape.protocol.errors import WorkerLost
from everyshape.protocol.example import ScriptChanges
from everyshape.protocol.request import MethodCall
from everyshape.protocol.tensor import Tensors
from everyshape.results.result import Assumption
from everyshape.sources.base import ModelSource
from everyshape.spec.errors import InputError
from everyshape.stacks.catalog import TORCH_STACKS
from everyshape.stacks.interpreters import Interpreter


class Loader:
    """Loads what the `options` name. Its methods raise InputError and Unavailable.

    `copies` keeps what is made of a live model. A loader `for_repair` takes only what `fix` can write one graph for.
    """

    def __init__(
        self,
        options: Options,
        workspace: Workspace,
        overwritten: Overwritten,
        copies: contextlib.ExitStack,
        for_repair: bool = False,
        changes: ScriptChanges | None = None,
    ) -> None:
        self.options, self.workspace, self.overwritten = options, workspace, overwritten
        self.copies, self.for_repair = copies, for_repair
        self.changes = changes or ScriptChanges()
        self.zeros: Collection[str] = ()

    def with_options(self, options: Options) -> "Loader":
        other = copy.copy(self)
        other.options = options
        vars(other).pop("samples", None)
        return other

    def with_zeros(self, inputs: Collection[str]) -> "Loader":
        """One that gives these inputs of the graph no value but 0."""
        other = self.with_options(self.options)
        other.zeros = inputs
        return other

    def torch(self) -> Interpreter:
        """The first torch that was chosen, which builds the model while its inputs are inferred."""
        interpreters = self.workspace.interpreters
        version, python = torches_of(self.options, interpreters)[0]
        return interpreters.of_stack(TORCH_STACKS[version]) if python is None else interpreters.at(python)

    def torch_service(self) -> ExampleService:
        """A service of which each call has a fresh worker."""

        def ask(call: MethodCall) -> object:
            with self.workspace.workers.start(self.torch(), "examples", TORCH_ALONE) as worker:
                try:
                    return worker.call(call)
                except WorkerLost as loss:
                    raise InputError(f"torch {loss} while it loaded the model or a sample") from None

        return cast(ExampleService, Proxy(ask))

    @functools.cached_property
    def samples(self) -> list[Sample]:
        def read_torch_file(path: Path) -> list[Tensors]:
            return self.torch_service().read(str(path))

        return read_samples(self.options.samples, read_torch_file)

    def is_wanted(self, name: str) -> bool:
        return not self.options.only or any(text in name for text in self.options.only)

    def declared(self, name: str, model: ModelSource, graph: UserFile | None) -> Problem:
        """The problem whose options say everything about its inputs."""
        spec = InputSpec.declared_by(self.options)
        draft: Draft = {}
        override(draft, self.options.inputs)
        samples = [bind_sample(sample, draft) for sample in self.samples]
        spec = dataclasses.replace(spec, samples=[sample.tensors for sample in samples])
        return Problem(
            name, model, spec, graph, [Note(text) for text in sample_notes(samples, spec.signature)]
        )

    def inferred(
        self,
        name: str,
        model: ModelSource,
        draft: Draft,
        graph: UserFile | None,
        known: Sequence[Entry] = (),
        assumptions: Sequence[Assumption] = (),
        inspect: Callable[[Reference], None] = lambda reference: None,
        is_real: bool = True,
    ) -> Problem:
        """The problem whose inputs are inferred from a draft. `inspect` gets the open reference.

        `known` and `assumptions` are what making the draft has shown. An example that `is_real` is a sample too.
        """
        self.workspace.emit(Preparing(name, "inferring the inputs"))
        override(draft, self.options.inputs)
        for path, leaf in draft.items():
            if not {path, *leaf.aliases}.isdisjoint(self.zeros):
                leaf.example, leaf.structure = np.zeros([axis.size or 1 for axis in leaf.axes]), Structure()
        samples = example_sample(draft) if is_real else []
        samples += [bind_sample(sample, draft) for sample in self.samples]
        unsized = Problem(name, model, names_only(draft, self.options), graph)
        cell = cells_of(unsized, self.options, self.workspace.interpreters)[0]
        operators = (
            describe_file(self.workspace, graph.path).operators if graph and graph.path.is_file() else ()
        )
        try:
            with new_reference(self.workspace, cell) as reference:
                reference.open()
                inspect(reference)
                spec, found = infer(reference, draft, self.options, samples, operators)
                reference.hand_on()
        except (ReferenceLost, WorkerLost) as loss:
            raise InputError(f"{name}: {loss}") from None
        spec = dataclasses.replace(spec, assumptions=[*assumptions, *spec.assumptions])
        return Problem(name, model, spec, graph, [*known, *found])
