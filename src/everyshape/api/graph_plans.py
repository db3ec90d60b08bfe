"""The cells of a graph that is checked alone or against another."""

import dataclasses
from collections.abc import Mapping

from everyshape.api.planner import Planner
from everyshape.engine.binding import fits
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.user_file import UserFile
from everyshape.engine.references.graph import input_paths
from everyshape.infer.draft import Draft, from_graph, narrow_to
from everyshape.protocol.graph import Artifact
from everyshape.sources.graph_file import GraphModel
from everyshape.spec.errors import InputError
from everyshape.spec.names import match_names


def graph_cells(
    planner: Planner, name: str, graph: UserFile, other: UserFile | None, no_reference: str | None = None
) -> list[Cell]:
    job, workspace = planner.job, planner.workspace
    if job.make_inputs or job.overrides.constants or planner.choice.torches:
        raise InputError("--make-inputs, --constant and --torch need a torch model: name one with --against")
    planner.choice = planner.choice.settled(workspace.interpreters, needs_torch=False)
    info = graph.describe(workspace)
    reference = other.describe(workspace) if other else info
    paths = input_paths(reference)
    draft = from_graph(reference, paths, job.overrides.inputs)
    mapped = {name: paths.get(ours, ours) for name, ours in job.mapped.items()}
    if other:
        bound = bound_inputs(info, draft, mapped)
        alike = (fits(info.inputs[n], draft[path].dtype, len(draft[path].axes)) for n, path in bound.items())
        if not len(info.inputs) == len(bound) == len(draft) or not all(alike):
            raise InputError(
                f"the graphs' inputs differ: {name} takes {_inputs_of(info)}, "
                f"and {job.against} takes {_inputs_of(reference)}"
            )
        notes = fixed_notes(narrow_to(draft, info, bound), other.path.name)
    else:
        mapped, notes = paths, []
    graph = dataclasses.replace(graph, mapped=tuple(mapped.items()))
    source = GraphModel(str((other or graph).path), is_on_trial=other is None)
    subject = planner.inferred(name, source, draft, graph, notes)
    assert subject.extras is not None
    extras = dataclasses.replace(subject.extras, no_reference=no_reference)
    return planner.cells(dataclasses.replace(subject, extras=extras), graph)


def bound_inputs(graph: Artifact, draft: Draft, mapped: Mapping[str, str]) -> dict[str, str]:
    """Our path for each input of a graph, as far as names or an equal count tell. The engine then tries it."""
    bound = {name: path for name, path in mapped.items() if name in graph.inputs and path in draft}
    bound.update(
        match_names(
            [n for n in graph.inputs if n not in bound], [p for p in draft if p not in bound.values()]
        )
    )
    unnamed, free = [n for n in graph.inputs if n not in bound], [p for p in draft if p not in bound.values()]
    for name in unnamed if len(unnamed) == len(free) else ():
        fitting = (
            path for path in free if fits(graph.inputs[name], draft[path].dtype, len(draft[path].axes))
        )
        bound[name] = next(fitting, free[0])
        free.remove(bound[name])
    return bound


def fixed_notes(fixed: list[str], other: str) -> list[str]:
    return [f"the graph takes only {', '.join(fixed)}, where {other} takes other sizes too"] if fixed else []


def _inputs_of(graph: Artifact) -> str:
    return ", ".join(f"{name} as {dtype}{dims or ''}" for name, (dtype, dims) in graph.inputs.items())
