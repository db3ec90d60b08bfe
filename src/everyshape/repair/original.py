"""The export that went wrong, as far as a repair must keep it: its call, its exporter, its opset and its names."""

import re
from collections.abc import Iterable

from everyshape.engine.graphs.base import Graph
from everyshape.engine.graphs.files import describe_file
from everyshape.exporters import EXPORTERS
from everyshape.graph_sources import RepairedExport, ScriptFile, UserFile
from everyshape.protocol.graph import Artifact
from everyshape.repair.plan import Plan
from everyshape.run.searching import CellRun
from everyshape.spec.tensors import TensorSpec


class Original:
    """What each plan is applied to. A script's own call is repeated; for any other graph the call is ours."""

    def __init__(self, run: CellRun, graph: Graph, opset: int | None) -> None:
        source = run.cell.graph_source
        record = source.record if isinstance(source, ScriptFile) else None
        self.exporter, self._opset, self._graph = graph.exporter.name, opset or graph.opset, graph
        self._script = record if record and record.options else None
        self.has_old_axes = bool(self._script and self._script.old_axes is not None)
        self.is_users, self._runtime = isinstance(source, UserFile), run.cell.runtime.name
        # The names that callers go by, and what the exporter calls each of our inputs and outputs.
        self._names: dict[str, str] = {}
        if self.is_users and graph.artifact:
            binding = graph.bind()
            outputs = zip(graph.artifact.outputs, binding.outputs, strict=False)
            self._names = {**binding.inputs, **{name: ours for name, ours in outputs if ours}}
        inputs = list(graph.signature.inputs)
        self._own_outputs = dict(
            zip(graph.example.outputs, _output_names(graph.example.outputs, inputs), strict=True)
        )
        # The name in the file of each input and output that a later step of the script renamed.
        self._renamed: dict[str, str] = {}
        self._exported = graph.artifact
        if self._script and graph.before_later_steps:
            self._exported = describe_file(graph.workspace, graph.before_later_steps)
            self._renamed = _renamed(self._exported, graph)
        self._inputs = {path: path for path in inputs}
        if self._script:
            self._inputs.update(
                {slot.path: slot.name for slot in self._script.slots if slot.path and slot.name}
            )
            really = {name: graph.swapped.get(name, ours) for name, ours in self._names.items()}
            as_exported = {new: old for old, new in self._renamed.items()}
            self._inputs.update(
                {
                    ours: as_exported.get(name, name)
                    for name, ours in really.items()
                    if graph.artifact and name in graph.artifact.inputs
                }
            )

    def source(self, plan: Plan, until: float | None) -> RepairedExport:
        suited = ["SuitTensorFlow(inputs)"] if self._must_suit_tensorflow(plan) else []
        interface = self._interface(plan)
        outer = [*interface, *self._renaming(), *suited, *plan.outer_source()]
        remedies = [*outer, *self._switch(plan), *plan.inner_source()]
        signature = self._graph.signature
        own_names = {} if self._script else {name: ours for ours, name in self._own_outputs.items()}
        return RepairedExport(
            plan.exporter,
            self._opset,
            tuple(remedies),
            tuple(self._input(path, tensor) for path, tensor in signature.inputs.items()),
            tuple(signature.example.items()),
            tuple(self._own_outputs.values()),
            tuple((self._names or own_names).items()),
            plan.stands_in,
            self._script,
            until,
        )

    def has_other_interface(self, repaired: Artifact) -> bool:
        """Whether a graph differs from the user's file in the names, order or dtypes of its inputs and outputs."""
        original = self._graph.artifact
        if not (self.is_users and original):
            return False
        return [list(side.items()) for side in _dtypes(original)] != [
            list(s.items()) for s in _dtypes(repaired)
        ]

    def added_constants(self, repaired: Graph) -> tuple[tuple[str, object], ...]:
        """The inputs that the user's file lacks and that are given one value, as an argument's default is."""
        had = self._graph.artifact.inputs if self._graph.artifact else {}
        return tuple(
            (name, each.array.item()) for name, each in repaired.bind().fixed.items() if name not in had
        )

    def added_inputs(self, repaired: Artifact) -> list[str]:
        original = self._graph.artifact
        added = [
            name for name in repaired.inputs if self.is_users and original and name not in original.inputs
        ]
        return [
            f"added the input {name}, which the faulty graph had frozen: callers must now give it"
            for name in added
        ]

    def in_words(self, plan: Plan) -> list[str]:
        """What sets any plan's graph apart from the original, beside the plan's own remedies."""
        graph, words = self._graph, []
        if plan.exporter != self.exporter:
            words.append(f"used the {plan.exporter} exporter")
        if graph.opset and self._opset != graph.opset:
            words.append(f"used opset {self._opset}")
        if graph.swapped:
            words.append(f"gave {', '.join(graph.swapped)} the tensors that they name")
        if graph.before_later_steps:
            words.append("left out the script's later steps")
        if plan.stands_in:
            words.append("kept the order and the dtypes of the file's inputs and outputs")
        if self._script and self._script.was_training:
            words.append("exported in eval mode")
        if self.is_users and not self._script:
            words.append("exported the model anew, under the file's names")
        return words

    def _must_suit_tensorflow(self, plan: Plan) -> bool:
        return self._runtime == "onnx-tf" and bool(plan.guard or len(plan.regions) > 1)

    def _input(self, path: str, tensor: TensorSpec) -> str:
        name = self._inputs[path]
        axes = [axis.text if axis.text.isdecimal() else repr(axis.text) for axis in tensor.shape]
        return (
            f"remedies.Input({', '.join([repr(name), *axes, *([f'path={path!r}'] if name != path else [])])})"
        )

    def _interface(self, plan: Plan) -> list[str]:
        if not (plan.stands_in and self._graph.artifact):
            return []
        inputs, outputs = _dtypes(self._graph.artifact)
        constants = f", constants={dict(plan.constants)!r}" if plan.constants else ""
        return [f"Interface({inputs!r}, {outputs!r}{constants})"]

    def _renaming(self) -> list[str]:
        info = self._graph.artifact
        if not (info and self._names):
            return []
        called = [
            {ours: n for n, ours in self._names.items() if n in side} for side in (info.inputs, info.outputs)
        ]
        if self._script:
            names = {n: called[n in info.outputs][ours] for n, ours in self._graph.swapped.items()}
            return [f"Rename({each!r})" for each in (names, self._renamed) if each]
        names = {**called[0], **{self._own_outputs[ours]: name for ours, name in called[1].items()}}
        changed = {old: new for old, new in names.items() if old != new}
        return [f"Rename({changed!r}, outputs={list(called[1].values()) or None!r})"]

    def _switch(self, plan: Plan) -> list[str]:
        """For a script's call: another exporter or opset, and the names that its own exporter chose."""
        script, info = self._script, self._exported
        if script is None:
            return []
        if (plan.exporter, self._opset) != (self.exporter, self._graph.opset):
            names = f", input_names={list(info.inputs)!r}, output_names={info.outputs!r}" if info else ""
            if not (info or all(slot.name for slot in script.slots)):
                # The tracer finds the dynamic axes by their inputs' names.
                given = [slot.name or slot.path or f"constant_{n}" for n, slot in enumerate(script.slots)]
                names = f", input_names={given!r}"
            opset = f", opset_version={self._opset}" if self._opset else ""
            return [f"UseExporter({EXPORTERS[plan.exporter].family!r}, inputs{names}{opset})"]
        unnamed = []
        if info and len(info.inputs) == len(script.slots) and not all(slot.name for slot in script.slots):
            unnamed.append(f"inputs={list(info.inputs)!r}")
        if info and script.named_outputs < len(info.outputs):
            unnamed.append(f"outputs={info.outputs!r}")
        return [f"NameInOrder({', '.join(unnamed)})"] if unnamed else []


def _dtypes(graph: Artifact) -> tuple[dict[str, str], dict[str, str]]:
    return {name: value.dtype for name, value in graph.inputs.items()}, graph.output_dtypes


def _renamed(exported: Artifact, graph: Graph) -> dict[str, str]:
    assert graph.artifact is not None
    before, now = graph.bind_as_exported(exported), graph.bind()
    inputs = {ours: name for name, ours in now.inputs.items()}
    outputs = dict(zip(now.outputs, graph.artifact.outputs, strict=False))
    pairs = [
        (name, inputs.get(ours)) for name, ours in before.inputs.items() if name not in graph.artifact.inputs
    ]
    for name, ours in zip(exported.outputs, before.outputs, strict=False):
        pairs += [(name, outputs.get(ours))] if ours and name not in graph.artifact.outputs else []
    return {old: new for old, new in pairs if new}


def _output_names(paths: Iterable[str], inputs: list[str]) -> list[str]:
    """A name for each output that no input has. A place in a tuple is no name."""
    names: list[str] = []
    for path in paths:
        name = f"output_{path}" if re.match(r"\d", path) or path in inputs else path
        while name in [*inputs, *names]:
            name += "_"
        names.append(name)
    return names
