"""Tell what kind of thing the options name, and load it."""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from everyshape.engine.graphs.files import describe_file, find_file
from everyshape.evidence import Described, Failed, Gap, Missing
from everyshape.graph_sources import UserFile
from everyshape.load.graph import load_graph
from everyshape.load.hub import load_hub_model
from everyshape.load.loader import Loader
from everyshape.load.merged import MergedFile
from everyshape.load.module import load_module
from everyshape.load.script import load_script
from everyshape.options import Options, is_graph, is_script
from everyshape.problem import Problem, Unsearchable
from everyshape.protocol.errors import Unavailable
from everyshape.protocol.example import ExportArguments, Script
from everyshape.protocol.graph import Artifact
from everyshape.sources import hub
from everyshape.sources.live import LiveModel
from everyshape.sources.named import NamedModel
from everyshape.sources.saved import SavedModel
from everyshape.spec.errors import InputError
from everyshape.spec.files import users_path


def load(loader: Loader) -> Sequence[Problem | Unsearchable]:
    """At least one. Raises InputError or Unavailable."""
    loaded = _load(loader)
    if not loaded:
        raise InputError(f"--only {' '.join(loader.options.only)} is in the name of no file or part")
    return loaded


def _load(loader: Loader) -> Sequence[Problem | Unsearchable]:
    options = loader.options
    if is_graph(options.model) and (folder := Path(options.model).expanduser()).is_dir():
        return _load_folder(loader, folder)
    model, graph, name = _model_and_graph(options)
    if graph and not is_script(model):
        return _load_file(loader, model, graph, name, {})
    return _load_model(loader, model, graph, name)


def _load_folder(loader: Loader, folder: Path) -> list[Problem | Unsearchable]:
    """Each graph in it. With no model to go by, a merged one is held to the two that it joins."""
    with users_path(folder, "read"):
        paths = sorted([*folder.glob("*.onnx"), *folder.glob("*/*.onnx")])
    if not paths:
        raise InputError(f"{folder} is a folder with no .onnx file: name a script, a graph or a model in it")
    loaded: list[Problem | Unsearchable] = []
    graphs: dict[Path, Artifact] = {}
    for path in paths:
        try:
            graphs[path] = describe_file(loader.workspace, path)
        except InputError as error:
            loaded.append(
                Unsearchable(str(path), [Failed("load", str(error)), Described({"file": str(path)})])
            )
    for path in (path for path in graphs if loader.is_wanted(str(path))):
        model, graph, name = _model_and_graph(loader.options.but(model=path))
        assert graph is not None
        beside = {other: each for other, each in graphs.items() if other.parent == path.parent}
        loaded += _load_file(loader, model, graph, name, beside)
    return loaded


def _load_file(
    loader: Loader, model: object, graph: UserFile, name: str | None, beside: Mapping[Path, Artifact]
) -> Sequence[Problem | Unsearchable]:
    """A graph, or each side of a merged one."""
    options, workspace = loader.options, loader.workspace
    artifact = None
    with contextlib.suppress(Unavailable):  # Each cell is then skipped with the reason.
        artifact = describe_file(workspace, graph.path)
    if not (artifact and artifact.switch) or artifact.switch.name in [*options.inputs, *options.map]:
        return _load_model(loader, model, graph, name)
    merged, loaded = MergedFile(workspace, graph.path, artifact), list[Problem | Unsearchable]()
    # What the options say of the inputs is about the side that has them all.
    plain = loader.with_options(options.but(inputs={}, dims={}, where=(), example={}, ignore_padding={}))
    for has_cache, each in [(False, plain), (True, loader)]:
        if loader.is_wanted(label := str(merged.side_of(has_cache))):
            loaded += _load_side(each, model, graph, label, merged, has_cache, beside)
    return loaded


def _load_side(
    loader: Loader,
    model: object,
    graph: UserFile,
    name: str,
    merged: MergedFile,
    has_cache: bool,
    beside: Mapping[Path, Artifact],
) -> Sequence[Problem | Unsearchable]:
    def load(loader: Loader, model: object, inputs: Collection[str]) -> Sequence[Problem | Unsearchable]:
        side = dataclasses.replace(
            graph, path=merged.side(has_cache, inputs), side_of=merged.side_of(has_cache)
        )
        return _load_model(loader, model, side, name)

    reads = merged.reads(has_cache)
    if model is None:
        model = merged.parts_among(beside).get(has_cache)
    if is_graph(model):
        other = MergedFile(
            loader.workspace, path := find_file(Path(str(model))), describe_file(loader.workspace, path)
        )
        if other.artifact.switch:
            return load(loader, other.side(has_cache, reads), reads)
        if beside or (other.artifact.inputs.keys() <= merged.reads(False)) != has_cache:
            return load(loader, path, other.artifact.inputs)
        gap = Gap(
            Missing.REFERENCE,
            f"{path.name} stands for the other side, so this one was compared with no model. Check the folder that "
            f"has both graphs, or leave this side out with --only {merged.side_of(not has_cache).setting}",
        )
        return [dataclasses.replace(each, known=[*each.known, gap]) for each in load(loader, None, reads)]
    try:
        return load(loader, model, reads)
    except InputError:
        if has_cache or model is None:
            raise
    # A model that cannot do without its cache is given one of zeros.
    everything = reads | merged.reads(True)
    return load(loader.with_zeros(everything - reads), model, everything)


def _load_model(
    loader: Loader, model: object, graph: UserFile | None, name: str | None
) -> Sequence[Problem | Unsearchable]:
    options = loader.options
    if graph and (model is None or is_graph(model)):
        return [load_graph(loader, str(name), graph, find_file(Path(str(model))) if model else None)]
    is_named = isinstance(model, (str, Path, Script))
    _check_combination(options, is_named)
    # With inputs and a graph, a file that ends in .py is a slip for FILE.py:NAME, and is refused as that.
    if is_script(model) and not (options.inputs and graph and not isinstance(model, Script)):
        script = find_script(model, graph)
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


def find_script(model: object, graph: UserFile | None) -> Script:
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
