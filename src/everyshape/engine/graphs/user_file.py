"""A graph that the user exported."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from everyshape.engine.answers import Answers
from everyshape.engine.binding import Binding, bind_foreign_graph
from everyshape.engine.cell import Cell
from everyshape.engine.exporters import EXPORTERS
from everyshape.engine.graphs.base import Graph, GraphSource
from everyshape.engine.graphs.files import copy_graph, describe_file, find_file
from everyshape.engine.rebinding import Run, best_binding, differences
from everyshape.engine.workspace import Workspace
from everyshape.protocol.example import Slot
from everyshape.protocol.graph import Artifact
from everyshape.spec.files import shortest_path

_MOST_NAMED = 4


@dataclass(frozen=True)
class UserFile(GraphSource):
    """An ONNX file, with any external data beside it. `mapped` pairs some of its names with ours."""

    path: Path
    mapped: tuple[tuple[str, str], ...] = ()
    exporter_name: str | None = None
    opset: int | None = None

    @classmethod
    def find(cls, path: Path, mapped: Mapping[str, str] | None = None) -> "UserFile":
        """Raises InputError."""
        return cls(find_file(path), tuple((mapped or {}).items()))

    @property
    def file(self) -> str | None:
        return shortest_path(self.path)

    def describe(self, workspace: Workspace) -> Artifact:
        """Raises InputError where the file is no whole graph."""
        return describe_file(workspace, self.path)

    def graph(self, workspace: Workspace, cell: Cell, answers: Answers) -> Graph:
        graph = CopiedGraph(workspace, cell, answers)
        graph.source = self
        return graph


class CopiedGraph(Graph):
    """A copy of a user's file and its data."""

    source: UserFile
    _binding: Binding | None = None

    def make(self) -> None:
        self.info = info = self.source.describe(self.workspace)
        self.exporter, self.opset = EXPORTERS[self.source.exporter_name or info.exporter], info.opset
        is_alone = not self.answers.reference.has_torch_model
        self.path = copy_graph(self.workspace, self.source.path, info, self.path.parent, is_alone)
        if info.random_nodes:
            named = ", ".join(info.random_nodes[:_MOST_NAMED]) + " and more" * (
                len(info.random_nodes) > _MOST_NAMED
            )
            fate = ": both sides were given a fixed pattern in their place" if is_alone else ""
            self.notes.append(f"the graph draws random numbers in {named}{fate}")

    def bind(self, info: Artifact | None = None) -> Binding:
        if info is not None and self.info is not None and info.outputs != self.info.outputs:
            binding = self.bind()
            ours = dict(zip(self.info.outputs, binding.outputs, strict=False))
            return Binding(
                binding.inputs,
                [ours.get(name) for name in info.outputs if ours],
                binding.fixed,
                binding.casts,
            )
        if self._binding is None:
            assert self.info is not None
            outputs, mapped = list(self.example.outputs), dict(self.source.mapped)
            self._binding = bind_foreign_graph(
                self.signature, self.info, outputs, self._counted(), mapped, self.slots()
            )
        return self._binding

    def slots(self) -> Mapping[str, Slot] | None:
        """What each input was made from, where that is known."""
        return None

    def settle_binding(self, run: Run) -> None:
        assert self.info is not None
        binding = self.bind()
        if (
            not self.example.outputs
            or len(binding.inputs) == len(self.example.outputs) == len(self.info.outputs) == 1
        ):
            return
        best = best_binding(binding, self.info, self.example, self._counted(), run)
        changed = differences(binding, best, self.info)
        if changed.keys() <= binding.guessed:
            self._binding = best
        else:
            self.swapped = self.swapped or changed

    def lasting_path(self) -> Path | None:
        return self.source.path

    def _counted(self) -> list[str]:
        return [name for name in self.example.outputs if not self.answers.is_ignored(name)]
