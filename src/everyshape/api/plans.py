"""Turn a job into cells, by the kind of thing that it names."""

import contextlib
import dataclasses
import difflib
from collections.abc import Mapping
from pathlib import Path

from everyshape.api.captured import captured_cells
from everyshape.api.graph_plans import bound_inputs, fixed_notes, graph_cells
from everyshape.api.job import is_graph
from everyshape.api.planner import Planner
from everyshape.engine.binding import CACHE_SWITCH
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.user_file import UserFile
from everyshape.events import Preparing
from everyshape.infer.draft import Draft, from_example, from_graph, narrow_to
from everyshape.protocol.example import Example, ExportArguments, Script
from everyshape.sources import hub
from everyshape.sources.base import ModelSource
from everyshape.sources.live import LiveModel
from everyshape.sources.named import NamedModel, locate
from everyshape.sources.saved import SavedModel
from everyshape.sources.subject import Subject
from everyshape.spec.errors import InputError, hint
from everyshape.spec.names import as_path, match_names

EXAMPLE = "everyshape check model.py:Net --input 'x=float32[batch,3,h,w]' --dim batch=1..4,h=4..40,w=4..40"


def plan(planner: Planner, copies: contextlib.ExitStack) -> list[Cell]:
    """`copies` keeps what is made of a live model. Raises InputError or Unavailable."""
    job = planner.job
    model, file, name = job.model, job.onnx, None
    if is_graph(model):
        if file:
            raise InputError(
                f"{model} is a graph already: name what to hold it to with --against, not --onnx"
            )
        model, file, name = job.against, Path(model), str(model)
    elif job.against is not None:
        raise InputError(
            "--against goes with a graph, like: everyshape check model.onnx --against model.py:Net"
        )
    graph = UserFile.find(file, job.mapped) if file else None
    if graph and (model is None or is_graph(model)):
        return graph_cells(planner, str(name), graph, UserFile.find(Path(str(model))) if model else None)
    is_named = isinstance(model, (str, Path, Script))
    if job.make_inputs is not None and isinstance(job.make_inputs, str) != is_named:
        raise InputError("give the model and make_inputs both as objects, or both as 'FILE.py:NAME'")
    if not is_named and (planner.choice.torches or planner.choice.pythons):
        raise InputError(
            "a live model runs on this interpreter's torch: for another, name it as 'FILE.py:NAME'. "
            "runtime_python= names an interpreter for the runtime alone"
        )
    if is_named and job.call:
        raise InputError("args= and the exporter's other arguments go with a live model, not with a name")
    if script := _as_script(model, has_inputs=bool(job.overrides.inputs and graph)):
        if graph:
            raise InputError(
                f"{script.name} is a script, which makes its own graph: name a model, like {script.name}:Model"
            )
        return captured_cells(planner, script.name, script)
    if job.mapped and not (graph or job.call):
        raise InputError("--map binds the names of a graph that you have: give one, or leave it out")
    if is_named and str(model).startswith(hub.PREFIX):
        return _hub_cells(planner, str(model), graph, name)
    source: ModelSource
    if is_named:
        name, source = name or str(model), _named(planner, str(model))
    else:
        name = name or str(getattr(model, "__name__", type(model).__name__))
        if job.call and not graph:
            whole = (model, job.call.args, dict(job.call.kwargs), dict(job.call.options))
            return captured_cells(
                planner, name, ExportArguments(copies.enter_context(LiveModel.copied(whole, job.make_inputs)))
            )
        model = (model, job.call.args, dict(job.call.kwargs)) if job.call else model
        source = copies.enter_context(LiveModel.copied(model, job.make_inputs))
    if job.overrides.inputs and not job.overrides.leaves_ranges_open:
        return planner.cells(planner.declared(name, source), graph)
    return planner.cells(_inferred_model(planner, name, source, graph), graph)


def _named(planner: Planner, text: str) -> ModelSource:
    if saved := SavedModel.find(text, planner.job.make_inputs):
        return saved
    named = NamedModel.find(text, planner.job.make_inputs)
    return dataclasses.replace(named, backups=planner.overwritten.plan())


def _as_script(model: object, has_inputs: bool) -> Script | None:
    if isinstance(model, Script):
        script = model
    elif isinstance(model, (str, Path)) and str(model).endswith(".py") and not has_inputs:
        script = Script(str(model))
    else:
        return None
    if not script.is_module and not Path(script.name).expanduser().is_file():
        raise InputError(f"there is no file {script.name}: check the path")
    return (
        script if script.is_module else dataclasses.replace(script, name=str(Path(script.name).expanduser()))
    )


def _hub_cells(planner: Planner, text: str, graph: UserFile | None, name: str | None) -> list[Cell]:
    model = hub.HubModel.find(text, planner.job.make_inputs and locate(planner.job.make_inputs))
    if lack := planner.torch().lacks(["transformers"]):
        raise InputError(lack)
    planner.workspace.emit(Preparing(text, "loading"))
    inputs = list(graph.describe(planner.workspace).inputs) if graph else None
    parts, cells = planner.torch_service().list_hub_parts(model.name, inputs), []
    for part in parts:
        label = name or text + (f" ({part})" if len(parts) > 1 else "")
        if planner.is_wanted(label):
            cells += planner.cells(
                _inferred_model(planner, label, dataclasses.replace(model, part=part), graph), graph
            )
    return cells


def _inferred_model(planner: Planner, name: str, source: ModelSource, graph: UserFile | None) -> Subject:
    """A torch model's inputs come from its own example, else from the flags, the graph or a sample."""
    job, overrides = planner.job, planner.job.overrides
    info = graph and graph.describe(planner.workspace)
    interface, notes = planner.torch_service().describe(source), []
    draft: Draft = {}
    if interface.example:
        draft = from_example(interface.example)
        if info:
            bound = bound_inputs(info, draft, job.mapped)
            # What the graph does not take, the model must not be given.
            taken = {_argument(path) for path in bound.values()}
            unused = (
                {_argument(path) for path in draft} - taken
                if len(bound) >= len(info.inputs.keys() - {CACHE_SWITCH})
                else set()
            )
            draft = {path: leaf for path, leaf in draft.items() if _argument(path) not in unused}
            overrides = dataclasses.replace(
                overrides, constants={**dict.fromkeys(unused), **overrides.constants}
            )
            notes = fixed_notes(narrow_to(draft, info, bound), "the model")
    elif info and not overrides.inputs.keys() >= set(
        _paths_for(list(info.inputs), interface.parameters, job.mapped).values()
    ):
        draft = from_graph(
            info, _paths_for(list(info.inputs), interface.parameters, job.mapped), overrides.inputs
        )
        for leaf in draft.values():
            leaf.dtype = "float32" if leaf.dtype == "float16" and interface.dtype == "float32" else leaf.dtype
    elif planner.samples and not overrides.inputs:
        tensors = planner.samples[0].tensors
        paths = _paths_for(list(tensors), interface.parameters, {})
        draft = from_example(Example({paths[name]: tensor for name, tensor in tensors.items()}))
        for alias, path in paths.items():
            draft[path].aliases.append(alias)
            draft[path].dtype = interface.dtype if "float" in draft[path].dtype else draft[path].dtype
    elif not overrides.inputs:
        raise InputError(
            f"nothing shows what {name} takes: give --samples or --onnx, have it return (model, args), "
            f"or describe the model's inputs with --input, like this: {EXAMPLE}"
        )
    is_real = bool(interface.example) and not isinstance(source, hub.HubModel)
    return planner.inferred(name, source, draft, graph, notes, overrides, is_real=is_real)


def _paths_for(names: list[str], parameters: list[str], mapped: Mapping[str, str]) -> dict[str, str]:
    """The parameter of `forward` that each name stands for: as mapped, by its name, or the next that is free."""
    paths = {name: path for name, path in mapped.items() if name in names}
    given = {_argument(path) for path in paths.values()}
    # Any other name may be meant for `**kwargs`.
    for word in (w for w in given - {*parameters} if difflib.get_close_matches(w, {*parameters} - given)):
        raise InputError(f"--map names {word!r}, which the model does not have: {hint(word, parameters)}")
    paths.update(
        match_names([n for n in names if n not in paths], [p for p in parameters if p not in paths.values()])
    )
    free = iter(p for p in parameters if p not in list(paths.values()))
    paths = {name: paths.get(name) or next(free, as_path(name)) for name in names}
    return dict(sorted(paths.items(), key=lambda pair: [*parameters, pair[1]].index(pair[1])))


def _argument(path: str) -> str:
    return path.replace("[", ".").partition(".")[0]
