"""A graph that the user's own call of `torch.onnx.export` made, as their script left it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from everyshape.engine.answers import Answers
from everyshape.engine.binding import Binding, bind_foreign_graph, slots_of, swapped_names
from everyshape.engine.cell import Cell
from everyshape.engine.exporters import EXPORTERS
from everyshape.engine.graphs.base import Graph
from everyshape.engine.graphs.user_file import CopiedGraph, UserFile
from everyshape.engine.workspace import Workspace
from everyshape.protocol.example import ExportRecord, Slot
from everyshape.protocol.graph import Artifact
from everyshape.results.result import Result


@dataclass(frozen=True)
class ScriptFile(UserFile):
    """The file of an export's `record`. Where a later step changed it, `exported` is what the exporter wrote."""

    record: ExportRecord | None = field(default=None, compare=False)
    exported: Path | None = None
    # Whether the file is the script's own, and so is there after the run.
    lasts: bool = True
    # Whether only its inputs and outputs suggest that it comes from this export.
    is_guessed: bool = False

    def revised(self, result: Result) -> Result:
        failure = self.record and self.record.failure
        if failure and result.status == "invalid":
            notes = [*result.notes, f"no diagnosis: {result.message}"]
            return dataclasses.replace(
                result, status="fail", stage="export", message=str(failure), notes=notes
            )
        if self.is_guessed and result.status == "mismatch" and result.nearest_pass is None:
            message = (
                f"{self.file} has the inputs of one of the script's exports, but not its answers ({result.message}). "
                f"It is broken, or of another model: name that with `everyshape check {self.file} --against MODEL`"
            )
            return dataclasses.replace(result, status="inconclusive", message=message)
        return result

    @property
    def file(self) -> str | None:
        return super().file if self.lasts else None

    def graph(self, workspace: Workspace, cell: Cell, answers: Answers) -> Graph:
        graph = ScriptGraph(workspace, cell, answers)
        graph.source = self
        return graph


class ScriptGraph(CopiedGraph):
    """A copy of such a file, or the error that the export ended in."""

    source: ScriptFile
    is_of_this_model = True

    def make(self) -> None:
        record = self.source.record
        assert record is not None
        if record.failure:
            self.exporter, self.failure = EXPORTERS[record.exporter], record.failure
            return
        super().make()
        self.before_later_steps = self.source.exported
        made_from = {name: slot.path for name, slot in self.slots().items() if slot.path}
        mapped = dict(self.source.mapped)
        self.swapped = {name: made_from[name] for name in swapped_names(made_from) if name not in mapped}

    def slots(self, info: Artifact | None = None) -> Mapping[str, Slot]:
        info, record = info or self.info, self.source.record
        assert info is not None
        assert record is not None
        return slots_of(info, record.slots, record.example.tensors)

    def bind_as_exported(self, info: Artifact) -> Binding:
        return bind_foreign_graph(
            self.signature, info, list(self.example.outputs), self._counted(), {}, self.slots(info)
        )

    def lasting_path(self) -> Path | None:
        return self.source.path if self.source.lasts else None
