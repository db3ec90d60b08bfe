"""Which class makes a cell's graph, and which gives its right answers."""

from everyshape.engine.answers import Answers
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.base import Graph
from everyshape.engine.graphs.exports import ExportedGraph, HiddenGraph, RepairedGraph
from everyshape.engine.graphs.user_files import CopiedGraph, ScriptGraph
from everyshape.engine.references.base import Reference
from everyshape.engine.references.eager import EagerReference, GradientReference
from everyshape.engine.references.graph import GraphReference
from everyshape.engine.workspace import Workspace
from everyshape.graph_sources import (
    Export,
    ExportByRuntime,
    GraphSource,
    RepairedExport,
    ScriptFile,
    UserFile,
)

GRAPHS: dict[type[GraphSource], type[Graph]] = {
    Export: ExportedGraph,
    RepairedExport: RepairedGraph,
    ExportByRuntime: HiddenGraph,
    UserFile: CopiedGraph,
    ScriptFile: ScriptGraph,
}
# By the names that `Cell.reference` and stacks.toml use.
REFERENCES: dict[str, type[Reference]] = {
    "eager": EagerReference,
    "gradients": GradientReference,
    "graph": GraphReference,
}


def new_graph(workspace: Workspace, cell: Cell, answers: Answers) -> Graph:
    """The graph for a cell, which is yet to be made."""
    return GRAPHS[type(cell.graph_source)](workspace, cell, answers)


def new_reference(workspace: Workspace, cell: Cell) -> Reference:
    """The reference of a cell, which is yet to be opened."""
    return REFERENCES[cell.reference](workspace, cell)
