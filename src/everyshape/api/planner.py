"""The steps that every kind of job shares on its way to cells: asking torch, reading samples and inferring a case."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import cast

from everyshape.api.job import Job
from everyshape.api.overwritten import Overwritten
from everyshape.engine.cell import Cell
from everyshape.engine.exporters import TORCH_ALONE
from everyshape.engine.graphs.base import GraphSource
from everyshape.engine.references.base import Reference, ReferenceLost
from everyshape.engine.workspace import Workspace
from everyshape.events import Preparing
from everyshape.infer.draft import Draft, Overrides, override
from everyshape.infer.samples import Sample, bind_sample, read_samples
from everyshape.infer.spec import example_sample, infer, placeholder_case, sample_notes
from everyshape.processes.services import ExampleService
from everyshape.processes.worker import Proxy
from everyshape.protocol.errors import WorkerLost
from everyshape.protocol.request import MethodCall
from everyshape.results.result import Result
from everyshape.scheduler.targets import Choice, check_cells, torches_of
from everyshape.sources.base import ModelSource
from everyshape.sources.subject import Extras, Subject
from everyshape.spec.case import Case, Definition
from everyshape.spec.errors import InputError
from everyshape.stacks.catalog import TORCH_STACKS
from everyshape.stacks.interpreters import Interpreter


class Planner:
    """One job in one workspace. Its methods raise InputError and Unavailable."""

    def __init__(self, job: Job, choice: Choice, workspace: Workspace, overwritten: Overwritten) -> None:
        self.job, self.workspace, self.overwritten = job, workspace, overwritten
        # The results that need no search, such as that of a damaged file.
        self.settled: list[Result] = []
        self.choice = choice.settled(workspace.interpreters)

    def torch(self) -> Interpreter:
        """The first torch that was chosen, which builds the model while its inputs are inferred."""
        interpreters = self.workspace.interpreters
        version, python = torches_of(self.choice, interpreters)[0]
        return interpreters.of_stack(TORCH_STACKS[version]) if python is None else interpreters.at(python)

    def torch_service(self) -> ExampleService:
        def ask(call: MethodCall) -> object:
            with self.workspace.workers.start(self.torch(), "examples", TORCH_ALONE) as worker:
                try:
                    return worker.call(call)
                except WorkerLost as loss:
                    raise InputError(f"torch {loss} while it loaded the model or a sample") from None

        return cast(ExampleService, Proxy(ask))

    @functools.cached_property
    def samples(self) -> list[Sample]:
        return read_samples(self.job.samples, lambda path: self.torch_service().read(str(path)))

    def is_wanted(self, name: str) -> bool:
        return not self.job.only or any(text in name for text in self.job.only)

    def cells(self, subject: Subject, graph: GraphSource | None) -> list[Cell]:
        return check_cells(subject, self.choice, self.workspace.interpreters, graph)

    def declared(self, name: str, source: ModelSource) -> Subject:
        """The subject whose flags say everything."""
        case = Case(Definition("model"), **dataclasses.asdict(self.job.overrides))
        draft: Draft = {}
        override(draft, case.inputs)
        samples = [bind_sample(sample, draft) for sample in self.samples]
        extras = Extras([sample.tensors for sample in samples], notes=sample_notes(samples, case.signature))
        return Subject(name, case, source, extras=extras)

    def inferred(
        self,
        name: str,
        source: ModelSource,
        draft: Draft,
        graph: GraphSource | None,
        notes: Sequence[str] = (),
        overrides: Overrides | None = None,
        inspect: Callable[[Reference], None] = lambda reference: None,
        is_real: bool = True,
    ) -> Subject:
        """The subject with a whole case. `inspect` gets the open reference. An example that `is_real` is a sample."""
        self.workspace.emit(Preparing(name, "inferring the inputs"))
        overrides = overrides or self.job.overrides
        override(draft, overrides.inputs)
        samples = [
            *(example_sample(draft) if is_real else ()),
            *(bind_sample(s, draft) for s in self.samples),
        ]
        cell = self.cells(Subject(name, placeholder_case(draft, overrides), source), graph)[0]
        try:
            with cell.reference(self.workspace, cell) as reference:
                reference.open()
                inspect(reference)
                case, extras = infer(reference, draft, overrides, samples)
        except (ReferenceLost, WorkerLost) as loss:
            raise InputError(f"{name}: {loss}") from None
        settings = self.workspace.settings
        is_fewer = not settings.shapes_are_given and extras.shapes and extras.shapes < settings.shapes
        extras = dataclasses.replace(
            extras,
            notes=[*notes, *extras.notes],
            shapes=extras.shapes if is_fewer else None,
            inferred=[*extras.inferred, *([f"--shapes {extras.shapes}"] if is_fewer else [])],
        )
        return Subject(name, case, source, extras=extras)
