"""Whose fault a finding is: take away one layer at a time, and see whether it stays."""

from everyshape.diagnose.experiments import Experiments
from everyshape.engine.graphs.export import OtherOpset
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.exporter import Capture
from everyshape.protocol.graph import CheckGraph
from everyshape.results.result import Layer
from everyshape.spec.runtime_names import DEFAULT_RUNTIME
from everyshape.stacks.catalog import RUNTIMES, Runtime

# The dynamo exporter raises a class of its own for each of its steps.
_STEPS: dict[str, Layer] = {"TorchExportError": "capture", "ConversionError": "translation"}


def find_layer(experiments: Experiments) -> Layer:
    if experiments.result.transient:
        return "unknown"
    if experiments.graph.failure is not None:
        return _of_export(experiments, experiments.graph.failure)
    if experiments.graph.info is None:
        return "unknown"
    runtime, path, usual = experiments.runtime, experiments.graph.path, RUNTIMES[DEFAULT_RUNTIME]
    if runtime.shows_values and experiments.on(runtime, path, optimize=False).kind == "pass":
        return "runtime-optimizer"
    if runtime != usual and experiments.on(usual, path).kind == "pass":
        return "runtime"
    captured_is_right = _captured_is_right(experiments)
    if captured_is_right is False:
        return "capture"
    if _right_without_optimiser(experiments, usual):
        return "graph-optimizer"
    graph_is_right = _graph_is_right(experiments)
    if graph_is_right:
        return "runtime"
    return "translation" if graph_is_right is False and captured_is_right else "unknown"


def _of_export(experiments: Experiments, failure: LibraryError | WorkerLost) -> Layer:
    if isinstance(failure, OtherOpset):
        return "translation"
    if isinstance(failure, LibraryError) and failure.raised in _STEPS:
        return _STEPS[failure.raised]
    try:
        experiments.ask_exporter(Capture())
    except LibraryError as error:
        return "capture" if str(error) == str(failure) else "unknown"
    try:
        experiments.exported_again(optimize=False)
    except (LibraryError, WorkerLost) as error:
        # dynamo has not said that its translation failed, so one of its later passes did.
        same = str(error) in str(failure)
        return "translation" if same and experiments.graph.exporter.traces else "unknown"
    return "graph-optimizer"


def _captured_is_right(experiments: Experiments) -> bool | None:
    """Whether it is. None where the program is no fair witness, being wrong where the graph is right."""
    try:
        experiments.ask_exporter(Capture())
    except LibraryError:
        return None
    outcome = experiments.captured(experiments.failing)
    if not outcome.failed:
        return outcome.kind == "pass" or None
    if not experiments.graph.is_repeatable and not experiments.passing():
        return None  # The file may be of another model altogether.
    control, trials = experiments.captured_at(), experiments.trials
    graph_passes = trials is not None and trials.outcomes.get(control.probe, outcome).kind == "pass"
    return None if graph_passes and experiments.captured(control).failed else False


def _right_without_optimiser(experiments: Experiments, runtime: Runtime) -> bool:
    if not experiments.graph.is_repeatable:
        return False
    try:
        path = experiments.exported_again(optimize=False)
    except LibraryError:
        return False
    if experiments.on(runtime, path, optimize=False).kind != "pass":
        return False
    # A patch may find nothing to change in the other graph, and would then be the real cause.
    variant = experiments.cell.subject.case.variants.get(experiments.cell.variant)
    return variant is None or variant.patch is None


def _graph_is_right(experiments: Experiments) -> bool | None:
    """Whether it is, by ONNX's own checker and reference evaluator. None where they cannot say."""
    reference, path = RUNTIMES["onnx-reference"], experiments.graph.path
    if experiments.result.stage == "load":
        try:
            experiments.workspace.read_graph(CheckGraph(str(path)))
        except LibraryError:
            return False
    outcome = experiments.on(reference, path)
    if not outcome.failed:
        return outcome.kind == "pass" or None
    if experiments.passing():
        return False if experiments.on(reference, path, experiments.passing()[0]).kind == "pass" else None
    # With no shape to show that the evaluator can run this graph, it counts only if it fails in the same way.
    ours = "mismatch" if experiments.result.status == "mismatch" else "error"
    unsupported = "NotImplemented" in outcome.message or experiments.result.stage == "load"
    return False if outcome.kind == ours and not unsupported else None
