"""The graphs that the user made: a file that they name, or one that their script left."""

from collections.abc import Mapping
from pathlib import Path

from everyshape.engine.binding import Binding, bind_foreign_graph, slots_of, swapped_names
from everyshape.engine.graphs.base import Graph
from everyshape.engine.graphs.files import copy_graph, describe_file
from everyshape.engine.rebinding import Run, best_binding, differences
from everyshape.exporters import EXPORTERS
from everyshape.graph_sources import ScriptFile, UserFile
from everyshape.protocol.example import Slot
from everyshape.protocol.graph import Artifact


class CopiedGraph(Graph):
    """A copy of a user's file and its data."""

    source: UserFile
    answers_for_its_shapes = True
    _binding: Binding | None = None

    def make(self) -> None:
        self.artifact = info = describe_file(self.workspace, self.source.path)
        self.exporter, self.opset = EXPORTERS[self.source.exporter_name or info.exporter], info.opset
        self.path = copy_graph(self.source.path, info, self.path.parent)

    def bind(self, info: Artifact | None = None) -> Binding:
        if info is not None and self.artifact is not None and info.outputs != self.artifact.outputs:
            binding = self.bind()
            ours = dict(zip(self.artifact.outputs, binding.outputs, strict=False))
            return Binding(
                binding.inputs,
                [ours.get(name) for name in info.outputs if ours],
                binding.fixed,
                binding.casts,
            )
        if self._binding is None:
            assert self.artifact is not None
            outputs, mapped = list(self.example.outputs), dict(self.source.mapped)
            self._binding = bind_foreign_graph(
                self.signature, self.artifact, outputs, self._counted(), mapped, self.slots()
            )
        return self._binding

    def slots(self) -> Mapping[str, Slot] | None:
        """What each input was made from, where that is known."""
        return None

    def settle_binding(self, run: Run) -> None:
        assert self.artifact is not None
        binding = self.bind()
        if (
            not self.example.outputs
            or len(binding.inputs) == len(self.example.outputs) == len(self.artifact.outputs) == 1
        ):
            return
        best = best_binding(binding, self.artifact, self.example, self._counted(), run)
        changed = differences(binding, best, self.artifact)
        if changed.keys() <= binding.guessed:
            self._binding = best
        else:
            self.swapped = self.swapped or changed

    def lasting_path(self) -> Path | None:
        return None if self.source.side_of else self.source.path

    def _counted(self) -> list[str]:
        return [name for name in self.example.outputs if not self.answers.spec.is_ignored(name)]


class ScriptGraph(CopiedGraph):
    """A copy of such a file, or the error that the export ended in."""

    source: ScriptFile
    is_of_this_model = True

    def make(self) -> None:
        record = self.source.record
        assert record is not None
        if record.failure:
            self.failure = record.failure
            return
        super().make()
        self.before_later_steps = self.source.exported
        made_from = {name: slot.path for name, slot in self.slots().items() if slot.path}
        mapped = dict(self.source.mapped)
        self.swapped = {name: made_from[name] for name in swapped_names(made_from) if name not in mapped}

    def slots(self, info: Artifact | None = None) -> Mapping[str, Slot]:
        info, record = info or self.artifact, self.source.record
        assert info is not None
        assert record is not None
        return slots_of(info, record.slots, record.example.tensors)

    def bind_as_exported(self, info: Artifact) -> Binding:
        return bind_foreign_graph(
            self.signature, info, list(self.example.outputs), self._counted(), {}, self.slots(info)
        )

    def lasting_path(self) -> Path | None:
        return super().lasting_path() if self.source.lasts else None
