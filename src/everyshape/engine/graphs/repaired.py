"""A graph that is exported with remedies, by running the very lines that a user is then shown."""

import dataclasses
from dataclasses import dataclass, field

from everyshape.engine.answers import Answers
from everyshape.engine.binding import Binding, bind_foreign_graph, bind_own_export, slots_of
from everyshape.engine.cell import Cell
from everyshape.engine.exporters import EXPORTERS
from everyshape.engine.graphs.base import Graph
from everyshape.engine.graphs.export import Export, OtherOpset
from everyshape.engine.workspace import Workspace
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.example import ExportRecord
from everyshape.protocol.graph import Artifact
from everyshape.protocol.repair import Change
from everyshape.search.probe import Probe, Shape

_YOUR_EXPORT = "your_export()  # Your call of torch.onnx.export, on the module itself."


@dataclass(frozen=True)
class RepairedExport(Export):
    """An export under `remedies`, which are Python source and may use the list of `inputs`.

    It repeats a `script`'s call. Else it is our own, at the `example`, with these `output_names`. `names` pairs the
    names that the graph ends with and ours. The export is given up at `until`.
    """

    remedies: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    example: Shape = ()
    output_names: tuple[str, ...] = ()
    names: tuple[tuple[str, str], ...] = ()
    stands_in: bool = False
    script: ExportRecord | None = field(default=None, compare=False)
    until: float | None = field(default=None, compare=False)

    def graph(self, workspace: Workspace, cell: Cell, answers: Answers) -> Graph:
        graph = RepairedGraph(workspace, cell, answers)
        graph.source, graph.exporter = self, EXPORTERS[self.exporter_name]
        return graph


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
                self.info = self.workspace.graphs.describe(str(self.path))
                self._require_what_was_asked_for(self.info)
        except (LibraryError, WorkerLost) as failure:
            self.failure = failure

    def bind(self, info: Artifact | None = None) -> Binding:
        info, script = info or self.info, self.source.script
        assert info is not None
        mapped = {name: ours for name, ours in self.source.names if name in [*info.inputs, *info.outputs]}
        slots = slots_of(info, script.slots, script.example.tensors) if script else None
        if not script:
            mapped = {**bind_own_export(self.signature, info).inputs, **mapped}
        outputs = list(self.example.outputs)
        counted = [name for name in outputs if not self.answers.is_ignored(name)]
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
