"""A graph that is checked alone, or against another."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from everyshape.engine.binding import fits, pair_up
from everyshape.engine.graphs.files import describe_file
from everyshape.engine.references.graph import input_paths
from everyshape.evidence import Entry, Note
from everyshape.graph_sources import UserFile
from everyshape.infer.draft import Draft, from_graph, narrow_to
from everyshape.load.loader import Loader
from everyshape.problem import Problem
from everyshape.protocol.graph import Artifact
from everyshape.results.result import Assumption
from everyshape.sources.graph_file import GraphModel
from everyshape.spec.errors import InputError


def load_graph(
    loader: Loader, name: str, graph: UserFile, other: Path | None, known: Sequence[Entry] = ()
) -> Problem:
    options = loader.options
    if options.make_inputs or options.constants or options.torch:
        raise InputError("--make-inputs, --constant and --torch need a torch model: name one with --against")
    artifact = describe_file(loader.workspace, graph.path)
    reference = describe_file(loader.workspace, other) if other else artifact
    paths = input_paths(reference)
    draft = from_graph(reference, paths, options.inputs)
    mapped, assumptions = paths, list[Assumption]()
    if other:
        mapped = {name: paths.get(ours, ours) for name, ours in options.map.items()}
        bound = bound_inputs(artifact, draft, mapped)
        alike = (
            fits(artifact.inputs[n], draft[path].dtype, len(draft[path].axes)) for n, path in bound.items()
        )
        if not len(artifact.inputs) == len(bound) == len(draft) or not all(alike):
            raise InputError(
                f"the graphs' inputs differ: {name} takes {_inputs_of(artifact)}, "
                f"and {options.against} takes {_inputs_of(reference)}"
            )
        notes, assumptions = fix_as_in_graph(draft, artifact, bound, other.name)
        known = [*known, *notes]
    graph = dataclasses.replace(graph, mapped=tuple(mapped.items()))
    model = GraphModel(str(other or graph.path), is_own_reference=other is None)
    return loader.inferred(name, model, draft, graph, known, assumptions)


def bound_inputs(graph: Artifact, draft: Draft, mapped: Mapping[str, str]) -> dict[str, str]:
    """Our path for each input of a graph, as far as names or an equal count tell. The engine then tries it."""

    def is_alike(name: str, path: str) -> bool:
        return fits(graph.inputs[name], draft[path].dtype, len(draft[path].axes))

    pairs = pair_up(list(graph.inputs), list(draft), mapped, is_alike)
    return {**pairs.named, **pairs.by_order} if len(graph.inputs) == len(draft) else pairs.named


def fix_as_in_graph(
    draft: Draft, graph: Artifact, bound: Mapping[str, str], reference: str
) -> tuple[list[Note], list[Assumption]]:
    """Fix each axis that the graph has fixed, and tell of those that the reference lets vary."""
    fixed = narrow_to(draft, graph, bound)
    if not fixed:
        return [], []
    note = Note(f"the graph takes only {', '.join(fixed)}, where {reference} takes other sizes too")
    return [note], [Assumption(fact=each, ground="graph") for each in fixed]


def _inputs_of(graph: Artifact) -> str:
    return ", ".join(f"{name} as {dtype}{dims or ''}" for name, (dtype, dims) in graph.inputs.items())
