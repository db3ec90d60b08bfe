"""The search that a graph must pass before it is called repaired: at another seed, and of every shape if it can be."""

from dataclasses import replace
from pathlib import Path

from everyshape.engine.cell import Cell
from everyshape.engine.graphs.base import Graph
from everyshape.engine.runtime_session import Prober
from everyshape.engine.workspace import Workspace
from everyshape.graph_sources import RepairedExport, ScriptFile, UserFile
from everyshape.options import DEFAULT_SHAPES
from everyshape.results.result import Verification
from everyshape.run.searching import CellRun
from everyshape.search.probe import Probe
from everyshape.spec.domain import Domain

# Up to here, a small model is tried at every shape.
_MOST_ENUMERATED = 6000
_ENUMERATED_BYTES = 1 << 30


def fresh_workspace(graph: Graph, domain: Domain, number: int = 1) -> Workspace:
    """The workspace for the `number`th such search."""
    options, spec = graph.workspace.options, graph.cell.problem.inputs
    shapes = spec.most_shapes(options)
    is_cheap = options.shapes is None and shapes >= DEFAULT_SHAPES and not graph.answers.is_costly
    points = domain.points(_MOST_ENUMERATED) if is_cheap else None
    if points and sum(map(graph.signature.bytes_at, points)) < _ENUMERATED_BYTES:
        shapes = max(shapes, len(points) * 3 // 2 + 3)  # A third of a search's shapes are drawn.
    return graph.workspace.with_options(
        seed=options.seed + number, shapes=spec.option_for(shapes), budget=None
    )


def cell_of_file(run: CellRun, path: Path) -> Cell:
    """The cell of a file that has the names of a run's graph, and is not to go through any tool."""
    assert run.graph is not None
    source, binding = run.cell.graph_source, run.graph.bind()
    outputs = zip(run.graph.described.outputs, binding.outputs, strict=False)
    mapped = (*binding.inputs.items(), *((name, ours) for name, ours in outputs if ours))
    record = (
        source.record
        if isinstance(source, ScriptFile)
        else source.script
        if isinstance(source, RepairedExport)
        else None
    )
    source = UserFile(path, mapped, source.exporter_name, source.opset)
    if record:
        source = ScriptFile(
            path, mapped, source.exporter_name, source.opset, replace(record, failure=None), lasts=False
        )
    return replace(run.cell, graph_source=source, after=())


def verification(run: CellRun) -> Verification:
    assert run.graph is not None
    result = run.result
    return Verification(
        target=str(result.target),
        seed=run.graph.workspace.options.seed,
        shapes=result.shapes or {},
        caveats=result.caveats,
    )


def refuses_outside(run: CellRun, outside: Domain) -> bool:
    """Whether a guarded graph raises at the shapes that its guard leaves out."""
    assert run.graph is not None
    assert run.session is not None
    near = [outside.lowest, run.graph.signature.domain.highest, run.graph.signature.example]
    assert run.comparisons is not None
    prober = Prober(run.session, run.comparisons)
    outcomes = [
        prober.attempt_one(run.graph.answers.at(Probe.at(point)))
        for point in map(outside.nearest, near)
        if point is not None
    ]
    return all(outcome.kind in ("error", "rejected") for outcome in outcomes)
