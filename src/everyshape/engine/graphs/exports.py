"""The graphs that everyshape makes itself: by an export, by a repair, by a tool, or inside a runtime."""

import dataclasses
import itertools
import shutil

from everyshape.engine.binding import Binding, bind_foreign_graph, bind_own_export, slots_of
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.base import Graph
from everyshape.engine.graphs.files import copy_graph
from everyshape.engine.rebinding import Run
from everyshape.events import Exporting, Rewriting
from everyshape.graph_sources import RepairedExport
from everyshape.processes.services import ExporterService
from everyshape.processes.worker import Worker
from everyshape.protocol.errors import LibraryError, Unavailable, WorkerLost
from everyshape.protocol.graph import Artifact
from everyshape.protocol.repair import Change
from everyshape.protocol.request import Preload
from everyshape.protocol.runtime import ModuleToExport
from everyshape.search.probe import Probe
from everyshape.stacks.catalog import Tool

# With less room than this, a failed export is put down to the disk.
_LOW_DISK_BYTES = 1 << 20
_YOUR_EXPORT = "your_export()  # Your call of torch.onnx.export, on the module itself."


class OtherOpset(LibraryError):
    """An exporter wrote another opset than it was asked for, without raising."""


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
            self.guards = self._worker.service.write_graph(str(self.path))
            if self.answers.is_huge:
                self._worker.close()
            self.artifact = self.workspace.graphs.describe(str(self.path))
            if self.artifact.opset not in (self.opset, None):
                raise OtherOpset(
                    f"asked for opset {self.opset}, and the graph came out at {self.artifact.opset}"
                )
        except (LibraryError, WorkerLost) as failure:
            if "No space left" in str(failure) or shutil.disk_usage(self.path.parent).free < _LOW_DISK_BYTES:
                raise Unavailable("the disk that holds temporary files is full: free some space") from None
            if isinstance(failure, LibraryError):
                self._require_a_working_exporter()
            self.failure = failure

    def bind(self, info: Artifact | None = None) -> Binding:
        info = info or self.artifact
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


class RepairedGraph(Graph):
    """Such a graph, with the `lines` that made it and the `changes` that its remedies told of."""

    source: RepairedExport
    is_repeatable = True
    lines = ""
    changes: tuple[Change, ...] = ()

    def make(self) -> None:
        source = self.source
        self.answers_for_its_shapes, self.stands_in = bool(source.remedies), source.stands_in
        example = self.answers.at(Probe(source.example, self.answers.seed))
        try:
            with self.open_exporter(example.inputs, source.until) as worker:
                self.lines = self._lines()
                options = source.script.options if source.script else None
                changes, self.failure = worker.by(source.until).run_lines(self.lines, str(self.path), options)
            self.changes = tuple(dict.fromkeys(changes))
            if not self.failure:
                self.artifact = self.workspace.graphs.describe(str(self.path))
                self._require_what_was_asked_for(self.artifact)
        except (LibraryError, WorkerLost) as failure:
            self.failure = failure

    def bind(self, info: Artifact | None = None) -> Binding:
        info, script = info or self.artifact, self.source.script
        assert info is not None
        mapped = {name: ours for name, ours in self.source.names if name in [*info.inputs, *info.outputs]}
        slots = slots_of(info, script.slots, script.example.tensors) if script else None
        if not script:
            mapped = {**bind_own_export(self.signature, info).inputs, **mapped}
        outputs = list(self.example.outputs)
        counted = [name for name in outputs if not self.answers.spec.is_ignored(name)]
        binding = bind_foreign_graph(self.signature, info, outputs, counted, mapped, slots)
        return dataclasses.replace(binding, guessed=frozenset())

    def _require_what_was_asked_for(self, info: Artifact) -> None:
        if self.source.opset not in (info.opset, None):
            raise OtherOpset(f"asked for opset {self.source.opset}, and the graph came out at {info.opset}")
        self.opset = info.opset
        names = {name for name, _ in self.source.names}
        if self.source.script and names and not names <= {*info.inputs, *info.outputs}:
            raise LibraryError(f"the graph lost {', '.join(sorted(names - {*info.inputs, *info.outputs}))}")

    def _lines(self) -> str:
        source = self.source
        assert self.call is not None
        own = [
            "torch.onnx.export(",
            "    model, example, path,",
            f"    input_names={list(self.signature.inputs)!r},",
            f"    output_names={list(source.output_names)!r},",
            f"    opset_version={self.call.opset},",
            f"    {self.call.arguments},",
            ")",
        ]
        call = [_YOUR_EXPORT] if source.script else own
        if not source.remedies:
            return "\n".join(call)
        inputs = ["inputs = [", *(f"    {each}," for each in source.inputs), "]"]
        return "\n".join(
            [
                "from everyshape import remedies",
                "",
                *(inputs if any("(inputs" in text or ", inputs" in text for text in source.remedies) else ()),
                "with remedies.applied(",
                *(f"    remedies.{text}," for text in source.remedies),
                "):",
                *(f"    {line}" for line in call),
            ]
        )


class HiddenGraph(Graph):
    """A graph that exists only inside its runtime, so that it has no `info`."""

    def make(self) -> None:
        """Nothing happens before the runtime loads the module."""

    def bind(self, info: Artifact | None = None) -> Binding:
        return Binding({name: name for name in self.signature.inputs})

    def loadable(self) -> ModuleToExport:
        return ModuleToExport(self.model, self.answers.survey.plain, self.opset)


class GraphAfterTool(Graph):
    """What a `tool` makes of a copy of the graph `before` it, in a fresh worker. Its `failure` is the tool's."""

    def __init__(self, before: Graph, tool: Tool, cell: Cell) -> None:
        super().__init__(before.workspace, cell, before.answers)
        self.before, self.tool = before, tool
        self.exporter, self.opset, self.call = before.exporter, before.opset, before.call
        self.guards, self.notes, self.swapped = before.guards, before.notes, before.swapped

    @property
    def before_tools(self) -> Graph:
        return self.before.before_tools

    @property
    def narrowing_tool(self) -> Tool:
        """The one that gave the graph its precision."""
        before = self.before
        is_earlier = (
            isinstance(before, GraphAfterTool) and before.described.precision == self.described.precision
        )
        return before.narrowing_tool if is_earlier and isinstance(before, GraphAfterTool) else self.tool

    def make(self) -> None:
        workspace, before, tool = self.workspace, self.before, self.tool
        assert before.artifact is not None
        workspace.emit(Rewriting(str(self.cell.key), tool.name))
        given = copy_graph(before.path, before.artifact, self.path.parent / "given")
        preload = Preload("tools", imports=tuple(tool.imports))
        try:
            with workspace.workers.start(workspace.interpreters.hosting(tool), "tools", preload) as worker:
                worker.service.apply(tool.function, tool.imports, str(given), str(self.path))
            self.artifact = workspace.graphs.describe(str(self.path))
        except (LibraryError, WorkerLost) as failure:
            self.failure = failure
        finally:
            shutil.rmtree(given.parent, ignore_errors=True)

    def bind(self, info: Artifact | None = None) -> Binding:
        return self._narrowed(self.before.bind(), info)

    def settle_binding(self, run: Run) -> None:
        assert self.artifact is not None
        assert self.before.artifact is not None
        if self.artifact.outputs == self.before.artifact.outputs:
            self.before.settle_binding(lambda binding: run(self._narrowed(binding)))
            self.swapped = self.before.swapped

    def _narrowed(self, binding: Binding, info: Artifact | None = None) -> Binding:
        """A tool keeps the names that callers go by. It may drop an input that is not used, or reorder outputs."""
        info, earlier = info or self.artifact, self.before.artifact
        assert info is not None
        assert earlier is not None
        outputs = binding.outputs
        if info.outputs != earlier.outputs and sorted(info.outputs) == sorted(earlier.outputs):
            ours = dict(itertools.zip_longest(earlier.outputs, outputs or self.example.outputs))
            outputs = [ours[name] for name in info.outputs]
        kept = {
            part: {name: each for name, each in getattr(binding, part).items() if name in info.inputs}
            for part in ("inputs", "fixed", "casts")
        }
        return dataclasses.replace(binding, outputs=outputs, **kept)  # type: ignore[arg-type]
