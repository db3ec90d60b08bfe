"""The services that workers offer. Each class is the typed interface of its worker, and only workers import it."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from everyshape.worker import (
        dry_run,
        examples,
        graph,
        graph_dry_run,
        minimal_copy,
        mixing,
        tools,
        watching,
    )
    from everyshape.worker.exporters import base as exporters
    from everyshape.worker.references import eager
    from everyshape.worker.runtimes import base as runtimes

ExampleService: TypeAlias = "examples.Service"
ExporterService: TypeAlias = "exporters.ExporterService"
GraphDryRunService: TypeAlias = "graph_dry_run.Service"
GraphService: TypeAlias = "graph.Service"
MinimalCopyService: TypeAlias = "minimal_copy.Service"
MixingService: TypeAlias = "mixing.Service"
ModelDryRunService: TypeAlias = "dry_run.Service"
ReferenceService: TypeAlias = "eager.Service"
RuntimeService: TypeAlias = "runtimes.RuntimeService"
ToolService: TypeAlias = "tools.Service"
WatcherService: TypeAlias = "watching.Service"
