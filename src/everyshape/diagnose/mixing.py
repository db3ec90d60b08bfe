"""Experiments on a narrow graph with some of its nodes back in float32, which show where its rounding does harm."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from everyshape.diagnose.experiments import Experiments
from everyshape.engine.answers import Answer
from everyshape.engine.binding import Binding
from everyshape.engine.comparator import Comparator, narrow_kinds
from everyshape.engine.graphs.base import Graph
from everyshape.engine.graphs.exports import GraphAfterTool
from everyshape.engine.runtime_session import RuntimeSession
from everyshape.engine.second_run import UNOPTIMISED
from everyshape.processes.services import MixingService, RuntimeService
from everyshape.processes.worker import Worker
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.graph import Kept, WideNode
from everyshape.protocol.place import Place
from everyshape.protocol.runtime import GraphOutputs
from everyshape.protocol.tensor import Tensor, Tensors, epsilon_of, is_narrower
from everyshape.sources.graph_file import GraphModel

_LARGEST_FLOAT16, _SMALLEST_NORMAL_FLOAT16 = 65504, 2.0**-14
_INT8_STEPS = 255
# The reruns of an answer are kept where it has fewer bytes.
_MOST_KEPT_BYTES = 32 * 2**20


def narrow_comparator(experiments: Experiments) -> Comparator | None:
    """What judges the graph's rounding. None where it has no narrow output."""
    comparator = experiments.compare.comparator
    if not (experiments.graph.artifact and experiments.run.session and experiments.trials):
        return None
    judge = comparator.second or comparator
    return judge if judge.reduced and any(narrow_kinds(experiments.graph).values()) else None


class Mixer(contextlib.AbstractContextManager["Mixer"]):
    """One narrow graph. `everything` keeps all of its `nodes`. Its methods raise LibraryError or WorkerLost."""

    def __init__(self, experiments: Experiments, comparator: Comparator) -> None:
        self._experiments, self._comparator, self._graph = experiments, comparator, experiments.graph
        graph, self._path = experiments.graph, experiments.new_path()
        self._binding, full = graph.bind(), _converted_from(graph)
        self.worker: Worker[MixingService] = graph.workspace.start_graph_worker("mixing")
        with contextlib.ExitStack() as opening:
            opening.enter_context(self.worker)
            self.nodes, self.has_full = self.worker.service.open(
                str(graph.with_noise or graph.path), str(full) if full else None
            )
            opening.pop_all()
        self.everything = Kept(tuple(node.name for node in self.nodes), tuple(self._narrowed_interface()))

    def __exit__(self, *exception: object) -> None:
        self.worker.close()

    def binding(self, kept: Kept) -> Binding:
        casts = {name: dtype for name, dtype in self._binding.casts.items() if name not in kept.interface}
        return dataclasses.replace(self._binding, casts=casts)

    def failures(self, kept: Kept, answers: Sequence[Answer], most: int = 1) -> list[Answer]:
        """The first few of these answers that the mixed graph does not give."""
        Path(f"{self._path}.data").unlink(missing_ok=True)
        self.worker.service.write_trial(kept, str(self._path))
        runtime = UNOPTIMISED if self._graph.described.has_halves else self._experiments.runtime
        failed = list[Answer]()
        with RuntimeSession(self._graph, runtime, self.binding(kept), self._path) as session:
            for answer in answers:
                if answer.coarse_reruns is None and answer.bytes < _MOST_KEPT_BYTES:
                    answer.coarse_reruns = {}
                (got,) = session.run([answer])
                outputs = (
                    [] if isinstance(got, LibraryError) else session.binding.arrange(got, answer.outputs)
                )
                failed += [answer] if self._comparator.compare(outputs, answer).failed else []
                if len(failed) >= most:
                    break
        return failed

    def first_harmful(self, answer: Answer) -> WideNode | str | None:
        """The first input, node or output that breaks an answer once it is narrow, with all before it narrow too.

        None where the graph is as wrong in float32, or the trial does not show the fault.
        """
        artifact, interface = self._graph.described, self.everything.interface
        units: list[WideNode | str] = [name for name in interface if name in artifact.inputs]
        units += [*self.nodes, *(name for name in interface if name not in artifact.inputs)]

        def fails(narrow: int) -> bool:
            self._experiments.check_time()
            nodes = tuple(each.name for each in units[narrow:] if isinstance(each, WideNode))
            return bool(
                self.failures(
                    Kept(nodes, tuple(each for each in units[narrow:] if isinstance(each, str))), [answer]
                )
            )

        right, wrong = 0, len(units)
        if fails(right) or not fails(wrong):
            return None
        while wrong - right > 1:
            middle = (right + wrong) // 2
            right, wrong = (right, middle) if fails(middle) else (middle, wrong)
        return units[right]

    def harm_at(self, unit: WideNode | str, answer: Answer) -> str:
        """In words, what its narrow type does to the values there."""
        if isinstance(unit, str):
            ours = self._binding.inputs.get(unit)
            outputs = dict(
                zip(self._graph.described.outputs, self._binding.outputs or answer.outputs, strict=False)
            )
            tensor = answer.inputs[ours] if ours else answer.outputs[str(outputs[unit])]
            return f"the {'input' if ours else 'output'} {unit} {self._harm([tensor])}"
        if self.has_full and self._graph.described.precision != "int8":
            self.worker.service.write_widened(str(self._path))
            if self._comparator.compare(
                self._binding.arrange(self._run_wide(answer), answer.outputs), answer
            ).failed:
                return f"node {unit.name} is wrong even in float32: the conversion has changed it or its constants"
        self.worker.service.write_values_at(unit.name, str(self._path))
        return (
            f"node {unit.name} {self._harm([leaf for output in self._run_wide(answer) for leaf in output])}"
        )

    def places(self, nodes: Sequence[WideNode]) -> list[Place]:
        """The TorchScript exporter notes no lines unless it is asked to, so for those the model is exported again."""
        experiments, traced = self._experiments, list[tuple[str, Place]]()
        if experiments.cell.problem.has_torch_model and not all(node.place.line for node in nodes):
            with contextlib.suppress(LibraryError, WorkerLost):
                listed = experiments.workspace.graphs.list_nodes(
                    str(experiments.exported_again(with_sources=True))
                )
                traced = [(node.names[0], node.place) for node in listed]
        # A wrapper puts its own name before those of the nodes.
        by_name = {**{name[name.find("/", 1) :]: place for name, place in traced}, **dict(traced)}
        found = (by_name.get(node.name, node.place) for node in nodes)
        return [
            node.place
            if node.place.line or place.node != node.place.node
            else node.place._replace(file=place.file, line=place.line)
            for node, place in zip(nodes, found, strict=True)
        ]

    def _run_wide(self, answer: Answer) -> GraphOutputs:
        def run(runtime: RuntimeService, fed: Tensors) -> GraphOutputs:
            return runtime.run_graph({name: _as_float32(tensor) for name, tensor in fed.items()})

        session = RuntimeSession(self._graph, UNOPTIMISED, self.binding(self.everything), self._path)
        with session, contextlib.suppress(LibraryError):
            (got,) = session.call_each(run, [answer])
            return [] if isinstance(got, LibraryError) else got
        return []

    def _narrowed_interface(self) -> list[str]:
        """The inputs and outputs that are narrower in the graph than in the reference."""
        artifact, example = self._graph.described, self._graph.example
        outputs = zip(artifact.outputs, self._binding.outputs or example.outputs, strict=False)
        names = [name for name, dtype in self._binding.casts.items() if "float" in dtype]
        return names + [
            name
            for name, ours in outputs
            if ours
            and ours in example.outputs
            and example.outputs[ours].dtype == "float32"
            and "float16" in artifact.output_dtypes[name]
        ]

    def _harm(self, tensors: Sequence[Tensor]) -> str:
        kind = self._graph.described.precision
        arrays = [each.array[np.isfinite(each.array)] for each in tensors if each.is_float]
        sizes = [float(np.abs(each).max()) for each in arrays if each.size]
        if not sizes:
            return f"cannot be {kind}"
        if kind == "int8":
            low, high = (float(end(arrays[-1], initial=0)) for end in (np.min, np.max))
            step = (high - low) / _INT8_STEPS
            return (
                f"has results from {low:.3g} to {high:.3g}, which int8 holds in steps of {step:.2g} or more"
            )
        if kind == "float16" and max(sizes) > _LARGEST_FLOAT16:
            return f"overflows: its values reach {max(sizes):.3g}, and float16 ends at {_LARGEST_FLOAT16:,}"
        if kind == "float16" and 0 < sizes[-1] < _SMALLEST_NORMAL_FLOAT16:
            return f"collapses: its values are at most {sizes[-1]:.2g}, where float16 has few digits or none"
        step = epsilon_of(kind) * 2.0 ** np.floor(np.log2(max(*sizes, _SMALLEST_NORMAL_FLOAT16)))
        return f"has values of up to {max(sizes):.4g}, which {kind} holds in steps of {step:.2g}"


def _as_float32(tensor: Tensor) -> Tensor:
    return Tensor("float32", tensor.array.astype(np.float32)) if "float16" in tensor.dtype else tensor


def _converted_from(graph: Graph) -> Path | None:
    """The latest wider graph that this one is known to come from."""
    earlier, model, paths = graph, graph.cell.problem.model, list[Path | None]()
    while isinstance(earlier, GraphAfterTool):
        earlier = earlier.before
        paths.append(earlier.with_noise or earlier.path)
    paths += [earlier.before_later_steps, Path(model.path) if isinstance(model, GraphModel) else None]
    precision, describe = graph.described.precision, graph.workspace.describe
    return next((path for path in paths if path and is_narrower(precision, describe(path).precision)), None)
