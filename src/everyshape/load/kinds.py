"""Tell what kind of thing the options name, and load it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from everyshape.engine.graphs.files import find_file
from everyshape.graph_sources import UserFile
from everyshape.load.graph import load_graph
from everyshape.load.hub import load_hub_model
from everyshape.load.loader import Loader
from everyshape.load.module import load_module
from everyshape.load.script import load_script
from everyshape.options import Options, is_graph, is_script
from everyshape.problem import Problem, Unsearchable
from everyshape.protocol.example import ExportArguments, Script
from everyshape.sources import hub
from everyshape.sources.live import LiveModel
from everyshape.sources.named import NamedModel
from everyshape.sources.saved import SavedModel
from everyshape.spec.errors import InputError


def load(loader: Loader) -> Sequence[Problem | Unsearchable]:
    """At least one. Raises InputError or Unavailable."""
    loaded = _load(loader)
    if not loaded:
        raise InputError(f"--only {' '.join(loader.options.only)} is in the name of no file or part")
    return loaded


def _load(loader: Loader) -> Sequence[Problem | Unsearchable]:
    options = loader.options
    model, graph, name = _model_and_graph(options)
    if graph and (model is None or is_graph(model)):
        return [load_graph(loader, str(name), graph, find_file(Path(str(model))) if model else None)]
    is_named = isinstance(model, (str, Path, Script))
    _check_combination(options, is_named)
    # With inputs and a graph, a file that ends in .py is a slip for FILE.py:NAME, and is refused as that.
    if is_script(model) and not (options.inputs and graph and not isinstance(model, Script)):
        script = _find_script(model, graph)
        return load_script(loader, script.name, script)
    if options.map and not (graph or options.has_example_call):
        raise InputError("--map binds the names of a graph that you have: give one, or leave it out")
    if not is_named:
        return _load_live(loader, name or str(getattr(model, "__name__", type(model).__name__)), model, graph)
    if str(model).startswith(hub.PREFIX):
        return load_hub_model(loader, str(model), graph, name)
    if saved := SavedModel.find(str(model), options.make_inputs):
        return [load_module(loader, name or str(model), saved, graph)]
    named = dataclasses.replace(
        NamedModel.find(str(model), options.make_inputs), backups=loader.overwritten.plan()
    )
    return [load_module(loader, name or str(model), named, graph)]


def _model_and_graph(options: Options) -> tuple[object, UserFile | None, str | None]:
    """`MODEL --onnx FILE` is the same as `FILE --against MODEL`, but for the name that the result has."""
    model, file, name = options.model, options.onnx, None
    if is_graph(model):
        if file:
            raise InputError(
                f"{model} is a graph already: name what to hold it to with --against, not --onnx"
            )
        model, file, name = options.against, Path(model), str(model)
    elif options.against is not None:
        raise InputError(
            "--against goes with a graph, like: everyshape check model.onnx --against model.py:Net"
        )
    graph = UserFile(find_file(file), tuple(options.map.items())) if file else None
    if graph and (options.exporter or options.opset):
        raise InputError("--onnx checks an export that exists: leave out --exporter, --opset and ortmodule")
    return model, graph, name


def _check_combination(options: Options, is_named: bool) -> None:
    if options.make_inputs is not None and isinstance(options.make_inputs, str) != is_named:
        raise InputError("give the model and make_inputs both as objects, or both as 'FILE.py:NAME'")
    if not is_named and (options.torch or options.python):
        raise InputError(
            "a live model runs on this interpreter's torch: for another, name it as 'FILE.py:NAME'. "
            "runtime_python= names an interpreter for the runtime alone"
        )
    if is_named and options.has_example_call:
        raise InputError("args= and the exporter's other arguments go with a live model, not with a name")


def _find_script(model: object, graph: UserFile | None) -> Script:
    script = model if isinstance(model, Script) else Script(str(model))
    if not script.is_module:
        if not Path(script.name).expanduser().is_file():
            raise InputError(f"there is no file {script.name}: check the path")
        script = dataclasses.replace(script, name=str(Path(script.name).expanduser()))
    if graph:
        raise InputError(
            f"{script.name} is a script, which makes its own graph: name a model, like {script.name}:Model"
        )
    return script


def _load_live(
    loader: Loader, name: str, model: object, graph: UserFile | None
) -> Sequence[Problem | Unsearchable]:
    options = loader.options

    def copied(value: object) -> LiveModel:
        return loader.copies.enter_context(LiveModel.copied(value, options.make_inputs))

    if not options.has_example_call:
        return [load_module(loader, name, copied(model), graph)]
    called = (model, () if options.args is None else options.args, dict(options.kwargs or {}))
    if graph:
        return [load_module(loader, name, copied(called), graph)]
    return load_script(loader, name, ExportArguments(copied((*called, dict(options.export)))))
