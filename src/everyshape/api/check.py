"""`check`: load what the user named, and check each of its cells."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from everyshape.api.check_report import CheckReport
from everyshape.engine.cell import Cell
from everyshape.engine.workspace import GRAPH_READER, Workspace
from everyshape.events import Listener, ignore
from everyshape.exporters import EXPORTERS, TORCH_ALONE, usual_exporters
from everyshape.options import OPTION_NAMES, Options, is_script
from everyshape.protocol.errors import Unavailable
from everyshape.protocol.example import Script
from everyshape.protocol.request import Preload
from everyshape.results.result import Result
from everyshape.spec.errors import InputError, hint
from everyshape.stacks.catalog import find_runtime

# The arguments of torch.onnx.export that `check` passes on. Its own `verbose` is not one.
_EXPORT_OPTIONS = frozenset(
    """
    input_names output_names opset_version dynamo external_data dynamic_shapes dynamic_axes custom_translation_table
    optimize export_params keep_initializers_as_inputs training operator_export_type do_constant_folding
    custom_opsets export_modules_as_functions autograd_inlining fallback
    """.split()  # noqa: SIM905
)
_KEYWORDS = frozenset(OPTION_NAMES) - {"model", "export", "matrix"}

# A result, with its cell where there was anything to run.
Checked = tuple[Cell | None, Result]


def check(
    model: Any,
    inputs: Mapping[str, str] | None = None,
    dims: Mapping[str, Any] | None = None,
    *,
    on_event: Listener = ignore,
    **options: Any,
) -> CheckReport:
    """Compare a model's ONNX graph with eager torch at many shapes.

    `model` is a module, a class or function that builds one, or any text that `everyshape check` takes. It runs in
    other processes, so it and the caller's random state stay as they are. With `args`, `kwargs` and options such as
    `dynamic_shapes`, it is exported by that very call of `torch.onnx.export`. For a script, `args` is its command
    line. The other options are the flags of `everyshape check`, which docs/check.md describes. `on_event` hears each
    step, as an `everyshape.events.Event`.

    Raises InputError where the arguments or the model itself are at fault.
    """
    try:
        checked = run_check(options_of_call("check", model, inputs, dims, options), on_event)
    except Unavailable as reason:
        raise InputError(str(reason)) from None
    report = CheckReport(tuple(result for _, result in checked))
    report.raise_if_invalid()
    return report


def options_of_call(caller: str, model: Any, inputs: Any, dims: Any, keywords: Mapping[str, Any]) -> Options:
    """Raises InputError, or TypeError for an unknown keyword."""
    for name in keywords.keys() - _KEYWORDS - _EXPORT_OPTIONS:
        raise TypeError(
            f"{caller}() got an unexpected keyword argument {name!r}: {hint(name, _KEYWORDS | _EXPORT_OPTIONS)}"
        )
    given = {name: value for name, value in keywords.items() if name in _KEYWORDS}
    export = {name: value for name, value in keywords.items() if name in _EXPORT_OPTIONS}
    args = given.pop("args", None)
    if args is None and inputs is not None and not isinstance(inputs, (Mapping, str)):
        args, inputs = inputs, None  # In the place where torch.onnx.export has them.
    if is_script(model) and args is not None:
        words = args if isinstance(args, (list, tuple)) else [args]
        model, args = Script(str(model), tuple(map(str, words))), None
    if export and args is None and given.get("kwargs") is None:
        raise InputError(f"{', '.join(export)} needs an example to export with: give args= or kwargs=")
    return Options.read(
        {**given, "model": model, "inputs": inputs, "dims": dims, "args": args, "export": export}
    )


def run_check(options: Options, listener: Listener) -> Sequence[Checked]:
    """The whole of `check`. Raises InputError, Unavailable or Interrupted."""
    with Workspace(options, listener) as workspace, contextlib.ExitStack() as alive:
        start_servers(workspace)
        # The rest loads while the servers import torch.
        from everyshape.api.job import Job

        job = alive.enter_context(Job(workspace, options))
        cells, unsearchable = job.load()
        return job.run(cells, unsearchable)


def start_servers(workspace: Workspace) -> None:
    """Start the fork servers that a job will need, all at once: their imports are most of a small check's time.

    Only under the current interpreter, so that bad input is refused before any stack is built.
    """
    options, interpreters = workspace.options, workspace.interpreters
    current, preloads = interpreters.current(), list[Preload]()
    if current.torch and options.has_torch_model and not (options.torch or options.python):
        if options.brings_its_graph or not options.inputs:
            preloads.append(TORCH_ALONE)
        if not options.brings_its_graph:
            exporters = [EXPORTERS[name] for name in options.exporter or usual_exporters(current.torch)]
            preloads += [exporter.preload for exporter in exporters if exporter.exists_in(current.torch)]
    if interpreters.reads_graphs_itself():
        preloads.append(Preload(GRAPH_READER))
    for runtime in (find_runtime(each.runtime) for each in options.deployments):
        if interpreters.hosts_itself(runtime) and not (options.python or options.runtime_python):
            preloads.append(Preload(runtime.service))
    for preload in preloads:
        workspace.workers.prepare(current, preload)
