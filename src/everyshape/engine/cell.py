"""A cell: the unit of work, and of the compatibility table."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from everyshape.protocol.request import Preload
from everyshape.results.result import Key, Result, Status, Target
from everyshape.sources.subject import Subject
from everyshape.stacks.catalog import Runtime, Tool

if TYPE_CHECKING:
    from everyshape.engine.graphs.base import GraphSource
    from everyshape.engine.references.base import Reference


@dataclass(frozen=True)
class Cell:
    """One variant of a subject on one target, with the parts that make, run and judge its graph."""

    subject: Subject
    variant: str
    # A pinned version, "latest", or the version that `python` has.
    torch: str
    graph_source: "GraphSource"
    runtime: Runtime
    reference: "type[Reference]"
    # The interpreter that has this torch, or None for its pinned stack.
    python: str | None = None
    # The tools that the graph goes through before the runtime gets it, in order.
    after: tuple[Tool, ...] = ()
    # What its result says beside the verdict, whatever that is.
    notes: tuple[str, ...] = ()

    @property
    def target(self) -> Target:
        """The target as it was asked for: a result has the torch and the opset that really ran."""
        source, after = self.graph_source, tuple(tool.name for tool in self.after)
        return Target(self.torch, source.exporter_name, source.opset, self.runtime.name, after)

    @property
    def key(self) -> Key:
        return Key(self.subject.id, self.variant, self.target)

    @property
    def preload(self) -> Preload:
        """The fork server that its torch workers come from."""
        return self.graph_source.preload.importing(self.subject.source.imports)

    def result(self, status: Status, **details: Any) -> Result:
        fields: dict[str, Any] = {**self.target.as_fields(), **details}
        return Result(self.subject.id, self.variant, status=status, file=self.graph_source.file, **fields)
