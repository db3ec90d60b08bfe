"""The interface of a graph that is checked."""

import abc
import contextlib
import dataclasses
import shutil
from pathlib import Path
from typing import Any

from everyshape.engine.answers import Answers
from everyshape.engine.binding import Binding
from everyshape.engine.cell import Cell
from everyshape.engine.rebinding import Run
from everyshape.engine.workspace import Workspace
from everyshape.exporters import EXPORTERS, TORCHSCRIPT
from everyshape.processes.services import ExporterService
from everyshape.processes.worker import Worker
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.exporter import ExportCall, SizeGuards
from everyshape.protocol.graph import Artifact
from everyshape.protocol.runtime import ModuleToExport
from everyshape.protocol.tensor import Tensors
from everyshape.search.probe import Probe
from everyshape.spec.domain import format_sizes
from everyshape.spec.errors import InputError
from everyshape.wording import some_of


class Graph(contextlib.AbstractContextManager["Graph"]):
    """The graph that is checked, in a scratch folder of its own, and the processes that made it.

    After `make`, either `failure` is set, or runtimes can be given `loadable()`. `artifact` describes the file at
    `path`, and stays None where there is no file to look into.
    """

    # Whether it is known to be made from this model at `example`, so that it can be made again.
    is_repeatable = False
    # Whether it was made from this model, though perhaps with other arguments than ours.
    is_of_this_model = False
    # Whether it was given the narrower dtypes of the file that it is to replace.
    stands_in = False
    # Whether an output of another shape than it declares is a finding.
    answers_for_its_shapes = False
    # The graph as the exporter wrote it, where a later step has changed that.
    before_later_steps: Path | None = None
    # The graph with its own random nodes, where the one at `path` has fixed numbers in their place.
    with_noise: Path | None = None

    def __init__(self, workspace: Workspace, cell: Cell, answers: Answers) -> None:
        self.workspace, self.cell, self.answers = workspace, cell, answers
        workaround = cell.problem.workaround(cell.variant)
        changed = workaround and workaround.example
        self.signature = answers.signature.with_example(changed) if changed else answers.signature
        self.example = answers.at(Probe.at(self.signature.example, answers.seed))
        if self.example.rejection is not None:
            raise InputError(
                f"{answers.reference.name} rejects the example {format_sizes(self.signature.example)}: "
                f"{self.example.rejection}"
            )
        model = cell.problem.model_spec(cell.variant, self.signature)
        self.model = dataclasses.replace(model, draws=self.example.draws > 0)
        self.source, self.opset = cell.graph_source, cell.graph_source.opset
        # The exporter whose capture of the model the graph is thought to come from.
        self.exporter = EXPORTERS[self.source.exporter_name or TORCHSCRIPT.name]
        self.failure: LibraryError | WorkerLost | None = None
        self.artifact: Artifact | None = None
        self.guards = SizeGuards()
        self.call: ExportCall | None = None
        self.notes: list[str] = []
        # What some of its names really stand for, where they say that they are each other's.
        self.swapped: dict[str, str] = {}
        # The fields and notes that blame each of its faults, which its other cells need not work out again.
        self.blamed: dict[object, tuple[dict[str, Any], list[str]]] = {}
        self.path = workspace.new_folder() / "model.onnx"

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self.path.parent, ignore_errors=True)

    @property
    def described(self) -> Artifact:
        """The `artifact` of a graph that is known to have one."""
        assert self.artifact is not None
        return self.artifact

    @property
    def before_tools(self) -> "Graph":
        """The graph as its source made it."""
        return self

    @abc.abstractmethod
    def make(self) -> None:
        """Raises InputError or Unavailable. An error of the exporter's goes into `failure`."""

    def fix_noise(self) -> None:
        """Give its random nodes the numbers that the reference gets."""
        if self.artifact and self.artifact.random_nodes and not self.failure:
            self.with_noise = Path(shutil.copyfile(self.path, self.path.with_name(f"noisy-{self.path.name}")))
            self.workspace.graphs.fix_random_nodes(str(self.path))
            named = some_of(self.artifact.random_nodes)
            self.notes.append(
                f"the graph draws random numbers in {named}: both sides were given the same ones"
            )

    @abc.abstractmethod
    def bind(self, info: Artifact | None = None) -> Binding:
        """The binding of this graph, or of one that was derived from it and that `artifact` describes."""

    def bind_as_exported(self, info: Artifact) -> Binding:
        """The binding of the graph at `before_later_steps`."""
        return self.bind(info)

    def unbound_outputs(self, binding: Binding) -> list[str]:
        """The graph's outputs that are none of the model's."""
        names = self.artifact.outputs if self.artifact else []
        return [theirs for theirs, ours in zip(names, binding.outputs, strict=False) if ours is None]

    def settle_binding(self, run: Run) -> None:
        """See at the example whether its names mean what they were taken to. Ours are known to."""

    def loadable(self) -> str | ModuleToExport:
        return str(self.path)

    def lasting_path(self) -> Path | None:
        """Where the same graph lies after the run, if anywhere."""
        return None

    def capturing_worker(self) -> Worker[ExporterService] | None:
        """The worker that exported, where it lives and holds a program that it can translate again."""
        return None

    def open_exporter(self, inputs: Tensors, until: float | None = None) -> Worker[ExporterService]:
        """A fresh worker that has built the module, and is ready to export it with these inputs."""
        workspace, exporter = self.workspace, self.exporter
        preload = exporter.preload.importing(self.cell.problem.model.imports)
        worker = workspace.workers.start(workspace.torch_of(self.cell), exporter.service, preload)
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(worker)
            plain, threads = self.answers.survey.plain, workspace.threads
            self.call = worker.by(until).open(self.model, inputs, plain, self.opset, threads)
            self.opset = self.call.opset
            if self.call.weights != self.answers.facts.weights:
                raise InputError(
                    "the model is not deterministic: building it twice gave different weights. "
                    "Draw them from torch's, numpy's or Python's global generator, or load them from a file"
                )
            cleanup.pop_all()
        return worker
