"""A torch module, whose inputs come from the options, its own example, a graph or a sample."""

import difflib
from collections.abc import Mapping

from everyshape.engine.binding import pair_up
from everyshape.engine.graphs.files import describe_file
from everyshape.engine.references.base import Reference
from everyshape.graph_sources import UserFile
from everyshape.infer.draft import Draft, from_example, from_graph
from everyshape.load.graph import bound_inputs, fix_as_in_graph
from everyshape.load.loader import Loader
from everyshape.options import Options
from everyshape.problem import Problem
from everyshape.protocol.errors import LibraryError
from everyshape.protocol.example import Example, ModelInterface
from everyshape.protocol.graph import Artifact
from everyshape.protocol.tensor import Tensors
from everyshape.sources.base import ModelSource
from everyshape.spec.domain import MAX_SIZE, parse_range
from everyshape.spec.errors import InputError, hint
from everyshape.spec.names import as_path
from everyshape.spec.tensors import parse_tensor

_EXAMPLE = "everyshape check model.py:Net --input 'x=float32[batch,3,h,w]' --dim batch=1..4,h=4..40,w=4..40"


def load_module(loader: Loader, name: str, model: ModelSource, graph: UserFile | None) -> Problem:
    if _says_everything(loader.options):
        return loader.declared(name, model, graph)
    return infer_module(loader, name, model, graph, has_real_example=True)


def infer_module(
    loader: Loader, name: str, model: ModelSource, graph: UserFile | None, has_real_example: bool
) -> Problem:
    options = loader.options
    artifact = describe_file(loader.workspace, graph.path) if graph else None
    interface = loader.torch_service().describe(model)
    if graph and graph.side_of and graph.side_of.switch in interface.parameters:
        options = options.but(constants={graph.side_of.switch: graph.side_of.value, **options.constants})
        loader = loader.with_options(options)
    if interface.example is None:
        return loader.inferred(
            name, model, _draft_without_example(loader, name, interface, artifact), graph, is_real=False
        )
    draft = from_example(interface.example)
    if artifact is None:
        return loader.inferred(name, model, draft, graph, is_real=has_real_example)
    bound = bound_inputs(artifact, draft, options.map)
    # What the graph does not take, the model must not be given.
    unused: set[str] = set()
    if len(bound) >= len(artifact.inputs):
        unused = set(map(_argument, draft)) - set(map(_argument, bound.values()))
    draft = {path: leaf for path, leaf in draft.items() if _argument(path) not in unused}
    loader = loader.with_options(options.but(constants={**dict.fromkeys(unused), **options.constants}))
    notes, assumptions = fix_as_in_graph(draft, artifact, bound, "the model")
    example = {path: interface.example.tensors[path] for path in draft}

    def require_an_answer(reference: Reference) -> None:
        if (
            graph
            and graph.side_of
            and unused
            and isinstance(reply := reference.run([example])[0], LibraryError)
        ):
            raise InputError(f"the model does not run without {', '.join(sorted(unused))}: {reply}")

    return loader.inferred(name, model, draft, graph, notes, assumptions, require_an_answer, has_real_example)


def _says_everything(options: Options) -> bool:
    """Whether the options give every input and both ends of every dim."""
    try:
        names = [name for text in options.inputs.values() for name in parse_tensor(text).names]
    except InputError:
        return True  # Declaring the inputs will say what is wrong, and with which.
    is_open = any(parse_range(name, span)[1] == MAX_SIZE for name, span in options.dims.items())
    return bool(options.inputs) and all(name in options.dims for name in names) and not is_open


def _draft_without_example(
    loader: Loader, name: str, interface: ModelInterface, graph: Artifact | None
) -> Draft:
    options = loader.options
    paths = _paths_for(list(graph.inputs), interface.parameters, options.map) if graph else {}
    if graph and not options.inputs.keys() >= set(paths.values()):
        draft = from_graph(graph, paths, options.inputs)
        for leaf in draft.values():
            if (leaf.dtype, interface.dtype) == ("float16", "float32"):
                leaf.dtype = "float32"
        return draft
    if options.inputs:
        return {}
    if loader.samples:
        return _draft_of_sample(loader.samples[0].tensors, interface)
    raise InputError(
        f"nothing shows what {name} takes: give --samples or --onnx, have it return (model, args), "
        f"or describe the model's inputs with --input, like this: {_EXAMPLE}"
    )


def _draft_of_sample(tensors: Tensors, interface: ModelInterface) -> Draft:
    paths = _paths_for(list(tensors), interface.parameters, {})
    draft = from_example(Example({paths[name]: tensor for name, tensor in tensors.items()}))
    for alias, path in paths.items():
        draft[path].aliases.append(alias)
        if "float" in draft[path].dtype:
            draft[path].dtype = interface.dtype
    return draft


def _paths_for(names: list[str], parameters: list[str], mapped: Mapping[str, str]) -> dict[str, str]:
    """The parameter of `forward` that each name stands for: as mapped, by its name, or the next that is free."""
    given = {name: path for name, path in mapped.items() if name in names}
    arguments = set(map(_argument, given.values()))
    for word in arguments - set(parameters):
        # Any name that is not near a parameter's may be meant for `**kwargs`.
        if difflib.get_close_matches(word, set(parameters) - arguments):
            raise InputError(f"--map names {word!r}, which the model does not have: {hint(word, parameters)}")
    pairs = pair_up(names, list(dict.fromkeys([*parameters, *given.values()])), given)
    paths = {name: pairs.named.get(name) or pairs.by_order.get(name) or as_path(name) for name in names}
    return dict(sorted(paths.items(), key=lambda pair: [*parameters, pair[1]].index(pair[1])))


def _argument(path: str) -> str:
    return path.replace("[", ".").partition(".")[0]
