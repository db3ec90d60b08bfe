"""A graph that everyshape exports itself."""

import shutil
from dataclasses import dataclass

from everyshape.engine.answers import Answers
from everyshape.engine.binding import Binding, bind_own_export
from everyshape.engine.cell import Cell
from everyshape.engine.exporters import EXPORTERS
from everyshape.engine.graphs.base import Graph, GraphSource
from everyshape.engine.workspace import Workspace
from everyshape.events import Exporting
from everyshape.processes.services import ExporterService
from everyshape.processes.worker import Worker
from everyshape.protocol.errors import LibraryError, Unavailable, WorkerLost
from everyshape.protocol.graph import Artifact
from everyshape.protocol.request import Preload
from everyshape.stacks.interpreters import Interpreter

_LOW_DISK_BYTES = 1 << 20


class OtherOpset(LibraryError):
    """An exporter wrote another opset than it was asked for, without raising."""


@dataclass(frozen=True)
class Export(GraphSource):
    """One call of an exporter, at an opset or else at its default."""

    exporter_name: str
    opset: int | None

    @property
    def preload(self) -> Preload:
        return EXPORTERS[self.exporter_name].preload

    def why_unusable(self, cell: Cell, torch: Interpreter) -> str | None:
        exporter, workaround = EXPORTERS[self.exporter_name], cell.subject.case.variants.get(cell.variant)
        if not exporter.exists_in(torch.torch):
            return f"the {exporter.family} exporter needs torch {exporter.first_torch} or later"
        return torch.lacks(
            [*exporter.needs(torch.torch), *(["onnx"] if workaround and workaround.patch else [])]
        )

    def graph(self, workspace: Workspace, cell: Cell, answers: Answers) -> Graph:
        graph = ExportedGraph(workspace, cell, answers)
        graph.exporter = EXPORTERS[self.exporter_name]
        return graph


class ExportedGraph(Graph):
    """The result of one export, in a fresh worker, which stays alive for diagnosis unless the model is huge."""

    is_repeatable = True
    _worker: Worker[ExporterService] | None = None

    def __exit__(self, *exception: object) -> None:
        if self._worker:
            self._worker.close()
        super().__exit__(*exception)

    def make(self) -> None:
        self.workspace.emit(Exporting(str(self.cell.key)))
        if self.answers.is_huge:
            self.answers.reference.release()
        try:
            self._worker = self.open_exporter(self.example.inputs)
            self.assumptions = self._worker.service.write_graph(str(self.path))
            if self.answers.is_huge:
                self._worker.close()
            self.info = self.workspace.graphs.describe(str(self.path))
            if self.info.opset not in (self.opset, None):
                raise OtherOpset(f"asked for opset {self.opset}, and the graph came out at {self.info.opset}")
        except (LibraryError, WorkerLost) as failure:
            if "No space left" in str(failure) or shutil.disk_usage(self.path.parent).free < _LOW_DISK_BYTES:
                raise Unavailable("the disk that holds temporary files is full: free some space") from None
            if isinstance(failure, LibraryError):
                self._require_a_working_exporter()
            self.failure = failure

    def bind(self, info: Artifact | None = None) -> Binding:
        info = info or self.info
        assert info is not None
        return bind_own_export(self.signature, info)

    def capturing_worker(self) -> Worker[ExporterService] | None:
        usable = self._worker and self._worker.alive and not self.exporter.traces and not self.failure
        return self._worker if usable else None

    def _require_a_working_exporter(self) -> None:
        """Raises Unavailable where the exporter fails on anything, which is no verdict on this model."""
        workers, torch, exporter = self.workspace.workers, self.workspace.torch_of(self.cell), self.exporter

        def why_unusable() -> str | None:
            if workers.is_warm(torch, self.cell.preload):
                return None
            with workers.start(torch, exporter.service, exporter.preload) as worker:
                try:
                    worker.service.try_exporter()
                except LibraryError as error:
                    return f"the {exporter.family} exporter cannot export even one linear layer here: {error}"
            return None

        self.workspace.require(f"the {exporter.family} exporter of {torch.path}", why_unusable)
