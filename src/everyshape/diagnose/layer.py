"""Whose fault a finding is: take away one layer at a time, and see whether it stays."""

import re

from everyshape.diagnose.experiments import Experiments
from everyshape.diagnose.weights import other_weights
from everyshape.engine.answers import Answer
from everyshape.engine.dims import DECLARED
from everyshape.engine.graphs.exports import OtherOpset
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.results.result import Layer
from everyshape.spec.runtime_names import DEFAULT_RUNTIME
from everyshape.stacks.catalog import RUNTIMES, Runtime

# The dynamo exporter raises a class of its own for each of its steps.
_STEPS: dict[str, Layer] = {"TorchExportError": "capture", "ConversionError": "translation"}


def find_layer(experiments: Experiments, notes: list[str]) -> Layer:
    """The layer, or "unknown" where no experiment decides. What sets a user's file apart is added to `notes`."""
    if experiments.result.transient:
        return "unknown"
    if experiments.graph.failure is not None:
        return _of_export(experiments, experiments.graph.failure)
    if experiments.graph.artifact is None:
        return "unknown"
    if experiments.loses_state:
        return "capture"
    graph, runtime = experiments.graph, experiments.runtime
    if experiments.result.is_too_new:
        notes.append(_under_the_oldest_ir(experiments))
        return "runtime"
    if graph.swapped:
        return "names"
    if experiments.trials and experiments.trials(experiments.failing.probe).aspect.startswith(DECLARED):
        return _of_declaration(experiments)
    if graph.before_later_steps and experiments.as_exported().kind == "pass":
        notes.append("the exporter's own graph is right here: a later step of the script broke it")
        return "later-step"
    if not (graph.is_repeatable or graph.is_of_this_model) and (note := other_weights(experiments)):
        notes.append(note)
        return "file"
    path, usual = graph.path, RUNTIMES[DEFAULT_RUNTIME]
    if runtime.shows_values and experiments.on(runtime, path, optimize=False).kind == "pass":
        return "runtime-optimizer"
    if runtime != usual and experiments.on(usual, path).kind == "pass":
        return "runtime"
    if not graph.cell.problem.has_torch_model or experiments.compare.comparator.reduced:
        is_wrong = experiments.result.status == "mismatch" or _graph_is_right(experiments) is False
        return "file" if is_wrong else "unknown"
    captured_is_right = _captured_is_right(experiments)
    if captured_is_right is False:
        return "capture"
    if _right_without_optimiser(experiments, usual):
        return "graph-optimizer"
    if _refuses_the_shape(experiments):
        if graph.is_repeatable:
            return "unknown"
        return "capture" if graph.is_of_this_model else "file"
    graph_is_right = _graph_is_right(experiments)
    if graph_is_right:
        return "runtime"
    return "translation" if graph_is_right is False and captured_is_right else "unknown"


def _of_declaration(experiments: Experiments) -> Layer:
    graph = experiments.graph
    exported = graph.before_later_steps and experiments.workspace.describe(graph.before_later_steps)
    if exported and exported.output_dims != graph.described.output_dims:
        return "later-step"
    return "translation" if graph.is_of_this_model else "file"


def _under_the_oldest_ir(experiments: Experiments) -> str:
    """The remedy for a file format that is too new, as far as trying it bears it out."""
    path = experiments.new_path_beside_graph()
    oldest = experiments.workspace.graphs.declare_oldest_ir(str(experiments.graph.path), str(path))
    try:
        with experiments.loading(experiments.runtime, path if oldest else experiments.graph.path):
            return f"the same graph loads once it declares `model.ir_version = {oldest}`, as `everyshape fix` has it do"
    except LibraryError as refusal:
        if oldest and "opset" not in str(refusal).lower() and "IR version" not in str(refusal):
            return f"with `model.ir_version = {oldest}` it gets past that, and then meets: {refusal}"
        return "its opset is too new as well: lower that and `model.ir_version`, as `everyshape fix` does"


def _of_export(experiments: Experiments, failure: LibraryError | WorkerLost) -> Layer:
    if isinstance(failure, OtherOpset):
        return "translation"
    if isinstance(failure, LibraryError) and failure.raised in _STEPS:
        return _STEPS[failure.raised]
    try:
        experiments.exporter().check_capture()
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
        experiments.exporter().check_capture()
    except LibraryError:
        return None
    outcome = experiments.captured(experiments.failing)
    if not outcome.failed:
        return outcome.kind == "pass" or None
    if not (experiments.graph.is_repeatable or experiments.graph.is_of_this_model or experiments.passing()):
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
    return not experiments.cell.has_patch


def _refuses_the_shape(experiments: Experiments) -> bool:
    """Whether the graph declares a fixed size that the counterexample does not have. No runtime is at fault then."""
    assert experiments.graph.artifact is not None
    declared, given = (
        experiments.graph.artifact.inputs,
        experiments.graph.bind().feed(experiments.failing.inputs),
    )
    return any(
        isinstance(dim, int) and dim != size
        for name, tensor in given.items()
        for dim, size in zip(declared[name].dims or (), tensor.array.shape, strict=False)
    )


def _has_consistent_shapes(experiments: Experiments, answer: Answer) -> bool:
    shapes = {
        name: tensor.array.shape for name, tensor in experiments.graph.bind().feed(answer.inputs).items()
    }
    try:
        experiments.workspace.graphs.check(str(experiments.graph.path), shapes)
    except LibraryError:
        return False
    return True


def _is_surely_the_runtimes(experiments: Experiments) -> bool:
    """Whether an error is one that no valid graph deserves. The evaluator also runs many graphs that are not valid."""
    result, failing = experiments.result, experiments.failing
    is_empty = any(not tensor.array.size for tensor in [*failing.inputs.values(), *failing.outputs.values()])
    gives_up = re.search(
        r"crashed with|not (?:implemented|supported)|NotImplemented|only support", result.message or "", re.I
    )
    return result.stage != "run" or is_empty or bool(gives_up)


def _graph_is_right(experiments: Experiments) -> bool | None:
    """Whether it is, by ONNX's own checker and reference evaluator. None where they cannot say."""
    reference, path = RUNTIMES["onnx-reference"], experiments.graph.path
    if experiments.result.stage in ("tool", "load"):
        try:
            experiments.workspace.graphs.check(str(path))
        except LibraryError:
            return False
    if experiments.result.stage == "run" and not _has_consistent_shapes(experiments, experiments.failing):
        fair = experiments.passing() and _has_consistent_shapes(experiments, experiments.passing()[0])
        if fair:
            return False
    outcome = experiments.on(reference, path)
    if not outcome.failed:
        return (outcome.kind == "pass" and _is_surely_the_runtimes(experiments)) or None
    if experiments.passing():
        return False if experiments.on(reference, path, experiments.passing()[0]).kind == "pass" else None
    # With no shape to show that the evaluator can run this graph, it counts only if it fails in the same way.
    ours = "mismatch" if experiments.result.status == "mismatch" else "error"
    unsupported = "NotImplemented" in outcome.message or experiments.result.stage in ("tool", "load")
    return False if outcome.kind == ours and not unsupported else None
