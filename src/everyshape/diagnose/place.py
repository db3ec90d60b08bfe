"""Where a finding starts: the first module and ONNX node that diverge or raise, and the model's line."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from everyshape.diagnose.divergence import (
    Divergence,
    Node,
    Run,
    downstream,
    first_unlinked,
    first_unmatched,
    link,
)
from everyshape.diagnose.experiments import Experiments
from everyshape.diagnose.frozen import find_frozen
from everyshape.engine.oracle import Answer
from everyshape.protocol import Tensor
from everyshape.results.result import Layer
from everyshape.stacks.catalog import RUNTIMES
from everyshape.stacks.errors import LibraryError, WorkerLost

Place = Mapping[str, Any]
_QUOTED = re.compile(r"""[\w/.:-]+""")


class NoPlace(Exception):
    """Its text says why."""


def find_place(experiments: Experiments, layer: Layer) -> Place:
    """Has `node`, `module`, `file` and `line`, any of which may be None. Raises NoPlace."""
    result, failure = experiments.result, experiments.export.failure
    if experiments.runtime.trains:
        raise NoPlace(f"{experiments.runtime.name} exports the module itself, and keeps its graph")
    if failure is not None:
        place = failure.details.get("place") if isinstance(failure, LibraryError) else None
        if not place or not any(place.values()):
            raise NoPlace("the error names no node or line of the model")
        return dict(place)
    if layer == "capture" and (frozen := find_frozen(experiments)):
        return frozen
    if result.status == "fail":
        return _place_of_error(experiments, _raising_node(experiments), layer)
    if layer in ("runtime", "runtime-optimizer") and experiments.runtime.module != RUNTIMES["ort-cpu"].module:
        raise NoPlace(f"{experiments.runtime.name} does not show intermediate values")
    failing, passing = _runs(experiments, range(len(experiments.nodes)), confirm=True)
    found = first_unlinked(failing, passing, experiments.nodes) or first_unmatched(failing, experiments.nodes)
    if found is None:
        raise NoPlace("no intermediate value of the graph was seen to differ from eager's")
    return _place_of(found)


def _raising_node(experiments: Experiments) -> Node:
    runtime, nodes = experiments.runtime, experiments.nodes
    node = _node_named_in(experiments.result.message or "", nodes)
    if node is None and runtime.module == RUNTIMES["ort-cpu"].module and not experiments.result.transient:
        # The node that raised may be one that the runtime's optimiser made.
        node = _node_named_in(experiments.on(runtime, experiments.export.path, optimize=False).message, nodes)
    if node is None:
        raise NoPlace("the error names no node")
    return node


def _node_named_in(message: str, nodes: Sequence[Node]) -> Node | None:
    """By its own name, else by a value that it makes."""
    words = [word.strip(".:") for word in _QUOTED.findall(message.replace("Name:", " "))]
    for field in ("names", "outputs"):
        # A bare word such as `input` may be a value's name by chance.
        owners = {name: node for node in nodes for name in node[field] if not name.isalnum()}
        if named := next((word for word in words if word in owners), None):
            return owners[named]
    return None


def _place_of_error(experiments: Experiments, raising: Node, layer: Layer) -> Place:
    """A node often raises because an earlier one gave it a wrong size."""
    nodes, place = experiments.nodes, dict(raising["place"])
    if experiments.result.stage == "run" and experiments.passing and layer != "runtime":
        lost = {nodes.index(raising), *downstream(nodes, raising["outputs"])}
        with contextlib.suppress(NoPlace):
            failing, passing = _runs(
                experiments, [i for i in range(len(nodes)) if i not in lost], confirm=False
            )
            if found := first_unlinked(failing, passing, nodes):
                return _place_of(found)
            links = link(passing)
            for key, step in zip(passing[0].keys, passing[0].steps, strict=True):
                made_by_it = links[key][:1] and links[key][0] in raising["outputs"]
                if made_by_it and step["place"]["line"] and not place["line"]:
                    return _place_of(Divergence(step, raising))
    if (
        not place["line"]
        and experiments.export.exporter == "torchscript"
        and not experiments.cell.subject.onnx
    ):
        with contextlib.suppress(LibraryError):
            path = experiments.exported_again("export_with_sources")
            for node in experiments.lab.call_on_graph("nodes.list_nodes", path=str(path)):
                if node["names"] == raising["names"]:
                    return dict(node["place"])
    return place


def _place_of(found: Divergence) -> Place:
    of_step, of_node = found.step["place"], found.node["place"] if found.node else {}
    return {name: of_node.get(name) if value is None else value for name, value in of_step.items()}


def _runs(experiments: Experiments, runnable: Sequence[int], confirm: bool) -> tuple[Run, list[Run]]:
    """Both sides' intermediate values at the counterexample, where only some nodes may run, and at passing shapes."""
    (values,) = _intermediates(experiments, runnable, [experiments.failing])
    outputs = [values[name] for name in experiments.export.graph["outputs"] if name in values]
    if confirm and not experiments.judge(outputs, experiments.failing).failed:
        raise NoPlace("the fault goes away when the graph's intermediate values are made outputs")
    tolerance = _tolerance(experiments)
    failing = Run(_recorded(experiments, experiments.failing), values, tolerance)
    answers = experiments.passing
    each = _intermediates(experiments, range(len(experiments.nodes)), answers) if answers else []
    return failing, [Run(_recorded(experiments, a), v, tolerance) for a, v in zip(answers, each, strict=True)]


def _tolerance(experiments: Experiments) -> float:
    """Relative: above rounding noise, and well below the error that reached the output."""
    difference = experiments.result.difference
    if difference is None or not difference["error"]:
        return 1e-4
    scale = float(abs(experiments.failing.outputs[difference["output"]].array).mean())
    return min(1e-4, max(3e-6, difference["error"] / (30 * scale))) if scale > 0 else 1e-4


def _recorded(experiments: Experiments, answer: Answer) -> Mapping[str, Any]:
    """Traced where that leaves the answer as it is, since only then does arithmetic on sizes show."""
    for traced in (True, False):
        with contextlib.suppress(LibraryError):
            recorded: Mapping[str, Any] = experiments.watch("operations", answer, traced=traced)
            if not experiments.judge(recorded["outputs"], answer).failed:
                return recorded
    raise NoPlace("eager's intermediate values could not be recorded")


def _intermediates(
    experiments: Experiments, keep: Sequence[int], answers: Sequence[Answer]
) -> list[Mapping[str, Tensor]]:
    nodes, graph, path = experiments.nodes, experiments.export.graph, experiments.new_path()
    made = {name for index in keep for name in nodes[index]["outputs"]}
    varying = [name for index in downstream(nodes, graph["inputs"]) for name in nodes[index]["outputs"]]
    show = [
        name
        for name in dict.fromkeys([*graph["outputs"], *varying])
        if name in made or name in graph["inputs"]
    ]
    if not show:
        raise NoPlace("the first node of the graph raises")
    source = {"path": str(experiments.export.path), "files": graph["files"]}
    experiments.lab.call_on_graph("nodes.expose", **source, to=str(path), keep=list(keep), show=show)
    usual = RUNTIMES["ort-cpu"]
    runtime = experiments.runtime if experiments.runtime.module == usual.module else usual
    try:
        with experiments.loading(runtime, path) as loaded:
            replies = loaded.run(answers, "run_by_name")
    except (LibraryError, WorkerLost) as failure:
        replies = [failure]
    for reply in replies:
        if isinstance(reply, Exception):
            raise NoPlace(f"the graph does not run with its intermediate values as outputs ({reply})")
    return replies
