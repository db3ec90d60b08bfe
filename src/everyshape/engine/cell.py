"""A cell: the unit of work, and of the compatibility table."""

from dataclasses import dataclass, replace

from everyshape.graph_sources import GraphSource, ScriptFile
from everyshape.problem import Problem
from everyshape.protocol.request import Preload
from everyshape.results.result import Key, Target
from everyshape.stacks.catalog import Runtime, Tool


@dataclass(frozen=True)
class Cell:
    """One variant of a problem on one target."""

    problem: Problem
    variant: str
    # A pinned version, "latest", or the version that `python` has.
    torch: str
    graph_source: GraphSource
    runtime: Runtime
    # The interpreter that has this torch, or None for its pinned stack.
    python: str | None = None
    # The tools that the graph goes through before the runtime gets it, in order.
    after: tuple[Tool, ...] = ()
    # What its result says beside the verdict, whatever that is.
    notes: tuple[str, ...] = ()
    # Whether the float32 graph that a narrow one comes from needs no search of its own.
    export_is_judged: bool = False
    # A search that only ranks a repair leaves out the ladder of far sizes, and ends soon after a failure.
    is_quick: bool = False

    @property
    def target(self) -> Target:
        """The target as it was asked for: a result has the torch and the opset that really ran."""
        source, tools = self.graph_source, tuple(tool.name for tool in self.after)
        return Target(self.torch, source.exporter_name, source.opset, self.runtime.name, tools)

    @property
    def key(self) -> Key:
        return Key(self.problem.name, self.variant, self.target)

    @property
    def as_exported(self) -> "Cell":
        """The same without a script's later steps, and without tools."""
        source = self.graph_source
        if isinstance(source, ScriptFile) and source.exported:
            source = replace(source, path=source.exported, exported=None, lasts=False, side_of=None)
        return replace(self, graph_source=source, after=())

    @property
    def reference(self) -> str:
        """The kind of reference that it is held to, by its name in `engine.factories.REFERENCES`."""
        return self.runtime.reference if self.problem.has_torch_model else "graph"

    @property
    def has_patch(self) -> bool:
        workaround = self.problem.workaround(self.variant)
        return bool(workaround and workaround.patch)

    @property
    def preload(self) -> Preload:
        """The fork server that its torch workers come from."""
        return self.graph_source.preload.importing(self.problem.model.imports)
