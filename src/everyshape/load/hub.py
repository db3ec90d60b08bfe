"""A Hugging Face model, of which each part that one would export is a problem."""

import dataclasses

from everyshape.engine.graphs.files import describe_file
from everyshape.events import Preparing
from everyshape.graph_sources import UserFile
from everyshape.load.loader import Loader
from everyshape.load.module import infer_module
from everyshape.problem import Problem
from everyshape.sources.hub import HubModel
from everyshape.sources.named import locate
from everyshape.spec.errors import InputError


def load_hub_model(loader: Loader, text: str, graph: UserFile | None, name: str | None) -> list[Problem]:
    hook = loader.options.make_inputs
    model = HubModel.find(text, locate(hook) if hook else None)
    if lack := loader.torch().lacks(["transformers"]):
        raise InputError(lack)
    loader.workspace.emit(Preparing(text, "loading"))
    inputs = list(describe_file(loader.workspace, graph.path).inputs) if graph else None
    parts, problems = loader.torch_service().list_hub_parts(model.name, inputs), []
    for part in parts:
        label = name or (f"{text} ({part})" if len(parts) > 1 else text)
        if loader.is_wanted(label):
            source = dataclasses.replace(model, part=part)
            problems.append(infer_module(loader, label, source, graph, has_real_example=False))
    return problems
