"""Where a finding starts: the first module and ONNX node that diverge or raise, and the model's line."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from everyshape.diagnose.divergence import (
    Divergence,
    PairedRun,
    downstream,
    first_unlinked,
    first_unmatched,
    link,
)
from everyshape.diagnose.experiments import Experiments
from everyshape.diagnose.frozen import find_frozen
from everyshape.engine.answers import Answer
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.graph import Node
from everyshape.protocol.place import Place
from everyshape.protocol.tensor import Tensor
from everyshape.protocol.watcher import Recording
from everyshape.results.result import Layer
from everyshape.spec.runtime_names import DEFAULT_RUNTIME
from everyshape.stacks.catalog import RUNTIMES

_QUOTED = re.compile(r"""[\w/.:-]+""")


class NoPlace(Exception):
    """The reason for which a finding has no place."""


class Start(NamedTuple):
    """Where a finding starts, and the torch operation there, where a wrong value of eager's shows which."""

    place: Place
    operation: str | None = None
    note: str | None = None


def find_place(experiments: Experiments, layer: Layer) -> Start:
    """The place, any part of which may be None. Raises NoPlace."""
    result, failure = experiments.result, experiments.graph.failure
    if result.stage == "tool" or result.is_too_new:
        return Start(Place())
    if failure is not None:
        place = failure.place if isinstance(failure, LibraryError) else None
        if not place or not any(place):
            raise NoPlace("the error names no node or line of the model")
        return Start(place)
    is_apart = not experiments.graph.cell.problem.has_torch_model or experiments.compare.comparator.reduced
    if (is_apart or layer == "later-step") and result.status == "fail":
        return Start(_raising_node(experiments).place)
    if experiments.loses_state or is_apart or layer in ("file", "names", "later-step"):
        return Start(Place())
    if experiments.graph.artifact is None:
        raise NoPlace(f"{experiments.runtime.name} exports the module itself, and keeps its graph")
    if layer == "capture" and (frozen := find_frozen(experiments)):
        return Start(frozen.place, note=frozen.words)
    if result.status == "fail":
        return _place_of_error(experiments, _raising_node(experiments), layer)
    if layer in ("runtime", "runtime-optimizer") and not experiments.runtime.shows_values:
        raise NoPlace(f"{experiments.runtime.name} does not show intermediate values")
    failing, passing = _runs(experiments, range(len(experiments.nodes())), confirm=True)
    found = first_unlinked(failing, passing, experiments.nodes()) or first_unmatched(
        failing, experiments.nodes()
    )
    if found is None:
        raise NoPlace("no intermediate value of the graph was seen to differ from eager's")
    return _place_of(found)


def _raising_node(experiments: Experiments) -> Node:
    runtime, nodes = experiments.runtime, experiments.nodes()
    node = _node_named_in(experiments.result.message or "", nodes)
    if node is None and runtime.shows_values and not experiments.result.transient:
        # The node that raised may be one that the runtime's optimiser made.
        node = _node_named_in(experiments.on(runtime, experiments.graph.path, optimize=False).message, nodes)
    if node is None:
        raise NoPlace("the error names no node")
    return node


def _node_named_in(message: str, nodes: Sequence[Node]) -> Node | None:
    """The node that a message names: by its own name, else by a value that it makes."""
    words = [word.strip(".:") for word in _QUOTED.findall(message.replace("Name:", " "))]
    for field in ("names", "outputs"):
        # A bare word such as `input` may be a value's name by chance.
        owners = {name: node for node in nodes for name in getattr(node, field) if not name.isalnum()}
        if named := next((word for word in words if word in owners), None):
            return owners[named]
    return None


def _place_of_error(experiments: Experiments, raising: Node, layer: Layer) -> Start:
    """The place of the node that raised, or of an earlier one that gave it a wrong size."""
    nodes, place = experiments.nodes(), raising.place
    if experiments.result.stage == "run" and experiments.passing() and layer != "runtime":
        lost = {nodes.index(raising), *downstream(nodes, raising.outputs)}
        with contextlib.suppress(NoPlace):
            failing, passing = _runs(
                experiments, [i for i in range(len(nodes)) if i not in lost], confirm=False
            )
            if found := first_unlinked(failing, passing, nodes):
                return _place_of(found)
            links = link(passing)
            for key, step in zip(passing[0].keys, passing[0].steps, strict=True):
                made_by_it = links[key][:1] and links[key][0] in raising.outputs
                if made_by_it and step.place.line and not place.line:
                    return _place_of(Divergence(step, raising))
    if not place.line and experiments.graph.exporter.traces and experiments.graph.is_repeatable:
        with contextlib.suppress(LibraryError):
            path = experiments.exported_again(with_sources=True)
            for node in experiments.workspace.graphs.list_nodes(str(path)):
                if node.names == raising.names:
                    return Start(node.place)
    return Start(place)


def _place_of(found: Divergence) -> Start:
    of_node = found.node.place if found.node else Place()
    known = {name: value for name, value in found.step.place._asdict().items() if value is not None}
    operation = found.step.name.strip("_").replace("floordiv", "floor_divide") + (
        "" if found.step.data else " of sizes"
    )
    return Start(of_node._replace(**known), operation if found.step.name else None)


def _runs(
    experiments: Experiments, runnable: Sequence[int], confirm: bool
) -> tuple[PairedRun, list[PairedRun]]:
    """Both sides' intermediate values at the counterexample, where only some nodes may run, and at passing shapes."""
    (values,) = _intermediates(experiments, runnable, [experiments.failing])
    assert experiments.graph.artifact is not None
    shown = [[values[name]] if name in values else [] for name in experiments.graph.artifact.outputs]
    outputs = experiments.graph.bind().arrange(shown, experiments.failing.outputs)
    if confirm and not experiments.compare(outputs, experiments.failing).failed:
        raise NoPlace("the fault goes away when the graph's intermediate values are made outputs")
    tolerance = _tolerance(experiments)
    failing = PairedRun(_recorded(experiments, experiments.failing), values, tolerance)
    answers = experiments.passing()
    each = _intermediates(experiments, range(len(experiments.nodes())), answers) if answers else []
    return failing, [
        PairedRun(_recorded(experiments, a), v, tolerance) for a, v in zip(answers, each, strict=True)
    ]


def _tolerance(experiments: Experiments) -> float:
    """A relative tolerance: above rounding noise, and well below the error that reached the output."""
    difference = experiments.result.difference
    if difference is None or not difference["error"]:
        return 1e-4
    scale = float(abs(experiments.failing.outputs[difference["output"]].array).mean())
    return min(1e-4, max(3e-6, difference["error"] / (30 * scale))) if scale > 0 else 1e-4


def _recorded(experiments: Experiments, answer: Answer) -> Recording:
    """Eager's steps. They are traced where that leaves the answer as it is: only then does arithmetic on sizes show."""
    for traced in (True, False):
        with contextlib.suppress(LibraryError):
            recorded = experiments.watcher().operations(answer.inputs, traced)
            if not experiments.compare(recorded.outputs, answer).failed:
                return recorded
    raise NoPlace("eager's intermediate values could not be recorded")


def _intermediates(
    experiments: Experiments, keep: Sequence[int], answers: Sequence[Answer]
) -> list[Mapping[str, Tensor]]:
    nodes, graph, path = experiments.nodes(), experiments.graph.artifact, experiments.new_path_beside_graph()
    assert graph is not None
    made = {name for index in keep for name in nodes[index].outputs}
    varying = [name for index in downstream(nodes, graph.inputs) for name in nodes[index].outputs]
    show = [
        name for name in dict.fromkeys([*graph.outputs, *varying]) if name in made or name in graph.inputs
    ]
    if not show:
        raise NoPlace("the first node of the graph raises")
    experiments.workspace.graphs.expose_values(str(experiments.graph.path), str(path), list(keep), show)
    runtime = experiments.runtime if experiments.runtime.shows_values else RUNTIMES[DEFAULT_RUNTIME]
    shown: list[Mapping[str, Tensor]] = []
    try:
        with experiments.loading(runtime, path) as prober:
            for reply in prober.session.call_each(
                lambda runtime, inputs: runtime.show_values(inputs), answers
            ):
                if isinstance(reply, LibraryError):
                    raise reply
                shown.append(reply)
    except (LibraryError, WorkerLost) as failure:
        raise NoPlace(f"the graph does not run with its intermediate values as outputs ({failure})") from None
    return shown
