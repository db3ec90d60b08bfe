"""The one place where the leaves of a model's trees meet a graph's names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from everyshape.protocol.example import Slot
from everyshape.protocol.graph import Artifact, GraphInput
from everyshape.protocol.runtime import GraphOutputs
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.search.probe import as_dtype
from everyshape.spec.errors import InputError, hint
from everyshape.spec.names import match_names
from everyshape.spec.signature import Signature


@dataclass(frozen=True)
class Binding:
    """Our path for each of a graph's `inputs`, and for each of its `outputs` in order, or None for one that has none.

    With no `outputs`, they come in our order. A `fixed` input has one value, and one in `casts` another dtype.
    The names in `guessed` were bound by their order alone.
    """

    inputs: Mapping[str, str]
    outputs: Sequence[str | None] = ()
    fixed: Tensors = field(default_factory=dict)
    casts: Mapping[str, str] = field(default_factory=dict)
    guessed: frozenset[str] = frozenset()

    def feed(self, inputs: Tensors) -> Tensors:
        fed = {theirs: inputs[ours] for theirs, ours in self.inputs.items()}
        cast = {name: Tensor(dtype, as_dtype(fed[name].array, dtype)) for name, dtype in self.casts.items()}
        return {**fed, **cast, **self.fixed}

    def arrange(self, got: GraphOutputs, expected: Mapping[str, Tensor]) -> list[Tensor]:
        """The leaves of a graph's outputs in the expected order. An output that it lacks is the expected one."""
        if len(got) != len(self.outputs) or any(len(output) != 1 for output in got):
            return [leaf for output in got for leaf in output]
        given = dict(zip(self.outputs, got, strict=True))
        return [given[name][0] if name in given else tensor for name, tensor in expected.items()]

    def lacking(self, ours: Sequence[str]) -> list[str]:
        return [name for name in ours if self.outputs and name not in self.outputs]

    def describe(self, graph: Artifact) -> dict[str, str]:
        """What each name of the graph stands for, where that is not the same name."""
        outputs = {
            theirs: f"output {ours}"
            for theirs, ours in zip(graph.outputs, self.outputs, strict=False)
            if ours not in (theirs, None) and len(graph.outputs) > 1
        }
        fixed = {name: f"{tensor.array.tolist()!r:.40}" for name, tensor in self.fixed.items()}
        return {
            **{theirs: ours for theirs, ours in self.inputs.items() if theirs != ours},
            **fixed,
            **outputs,
        }


class Pairs(NamedTuple):
    """Our path for each of their names: those that a map or a name settles, and those that only the order does."""

    named: dict[str, str]
    by_order: dict[str, str]


def pair_up(
    theirs: Sequence[str],
    ours: Sequence[str],
    mapped: Mapping[str, str],
    is_alike: Callable[[str, str], bool] = lambda name, path: True,
) -> Pairs:
    """As mapped, else by name. Each name that is left takes the first free path that is alike, else the first."""
    named = {name: path for name, path in mapped.items() if name in theirs and path in ours}
    free = [path for path in ours if path not in named.values()]
    named |= match_names([name for name in theirs if name not in named], free)
    free, by_order = [path for path in free if path not in named.values()], {}
    for name in theirs:
        if name not in named and free:
            by_order[name] = next((path for path in free if is_alike(name, path)), free[0])
            free.remove(by_order[name])
    return Pairs(named, by_order)


def bind_own_export(signature: Signature, graph: Artifact) -> Binding:
    """For a graph that was exported with our names. The TorchScript exporter drops unused inputs."""
    # An input that is also an output, or clashes with another name, is given a suffix.
    stems = {
        name: max((ours for ours in signature.inputs if name.startswith(ours)), key=len, default=None)
        for name in graph.inputs
    }
    return Binding({name: stem for name, stem in stems.items() if stem})


def bind_foreign_graph(
    signature: Signature,
    graph: Artifact,
    outputs: Sequence[str],
    counted: Sequence[str],
    mapped: Mapping[str, str],
    slots: Mapping[str, Slot] | None = None,
) -> Binding:
    """For a graph that someone else named: as `mapped`, else by name, else by order. Raises InputError.

    Of our `outputs`, those in `counted` are not ignored. `slots` is what an export made each input from, if known.
    """
    check_map(mapped, graph, [*signature.inputs, *outputs])
    slots, ours = slots or {}, list(signature.inputs)
    known = {name: slot.path for name, slot in slots.items() if slot.path and slot.path in ours}
    fixed = {name: slot.value for name, slot in slots.items() if slot.value and name not in [*mapped, *known]}
    theirs = [name for name in graph.inputs if name not in fixed]
    given = {name: path for name, path in mapped.items() if name in theirs and path in ours}

    def is_alike(name: str, path: str) -> bool:
        return fits(graph.inputs[name], signature.inputs[path].dtype, len(signature.inputs[path].shape))

    pairs = pair_up(theirs, ours, {**known, **swapped_names(known), **given}, is_alike)
    names, unnamed = {**pairs.named, **pairs.by_order}, list(pairs.by_order)
    if len(names) < len(theirs) or (unnamed and len(theirs) < len(ours) and not pairs.named):
        raise InputError(
            f"the graph takes {', '.join(theirs)}, not {', '.join(ours)}: give one input for each, "
            "or say which is which with --map"
        )
    casts = {}
    for name in theirs:
        (dtype, dims), tensor = graph.inputs[name], signature.inputs[names[name]]
        if name not in known and not fits(graph.inputs[name], tensor.dtype, len(tensor.shape)):
            raise InputError(
                f"the graph takes {name} as {dtype}{dims or ''}, not {tensor.text}: correct that input"
            )
        if dtype != tensor.dtype and fits(graph.inputs[name], tensor.dtype, len(tensor.shape)):
            casts[name] = dtype
    bound, unnamed_outputs = _bind_outputs(graph.outputs, outputs, counted, mapped)
    guessed = frozenset([*unnamed, *unnamed_outputs])
    fixed = {
        name: Tensor(d, as_dtype(t.array, d)) for name, t in fixed.items() if (d := graph.inputs[name].dtype)
    }
    return Binding({name: names[name] for name in theirs}, bound, fixed, casts, guessed)


def check_map(mapped: Mapping[str, str], graph: Artifact, ours: Sequence[str]) -> None:
    for name, path in mapped.items():
        if name not in (theirs := [*graph.inputs, *graph.outputs]):
            raise InputError(f"--map names {name!r}, which the graph does not have: {hint(name, theirs)}")
        if path not in ours:
            raise InputError(f"--map names {path!r}, which the model does not have: {hint(path, ours)}")
    for side in (graph.inputs, graph.outputs):
        paths = [path for name, path in mapped.items() if name in side]
        for path in (path for path in paths if paths.count(path) > 1):
            raise InputError(f"--map binds {path!r} twice: give each name of the graph its own")


def fits(given: GraphInput, dtype: str, rank: int) -> bool:
    """Whether a graph's input can take a tensor. A tool may have made its floats or its integers shorter."""
    is_narrowed = (dtype, given.dtype) in [
        ("float32", "float16"),
        ("float32", "bfloat16"),
        ("int64", "int32"),
    ]
    return (given.dtype == dtype or is_narrowed) and (given.dims is None or len(given.dims) == rank)


def swapped_names(made_from: Mapping[str, str]) -> dict[str, str]:
    """What the names say, where an exporter gave some tensors each other's. Whoever calls the graph goes by those."""
    said = match_names(made_from, list(made_from.values()))
    wrong = {name: path for name, path in said.items() if path != made_from[name]}
    return wrong if set(wrong.values()) == {made_from[name] for name in wrong} else {}


def slots_of(graph: Artifact, slots: Sequence[Slot], example: Tensors) -> dict[str, Slot]:
    """What each input of an exported graph was made from. The exporter keeps their order, less the unused ones."""
    named = {slot.name: slot for slot in slots if slot.name in graph.inputs}
    said = match_names(
        [n for n in graph.inputs if n not in named], [s.path for s in slots if s.path and not s.name]
    )
    named.update({name: next(slot for slot in slots if slot.path == path) for name, path in said.items()})
    free = [slot for slot in slots if not any(slot is taken for taken in named.values())]
    for name, (dtype, dims) in graph.inputs.items():
        for index, slot in enumerate(free if name not in named else ()):
            tensor = slot.value or example[str(slot.path)]
            shape = tensor.array.shape
            same_kind = ("float" in dtype) == tensor.is_float
            is_alike = dims is None or (
                len(dims) == len(shape)
                and all(not isinstance(d, int) or d == n for d, n in zip(dims, shape, strict=True))
            )
            if same_kind and is_alike:
                named[name] = free.pop(index)
                break
    return {name: named[name] for name in graph.inputs if name in named}


def _bind_outputs(
    theirs: Sequence[str], ours: Sequence[str], counted: Sequence[str], mapped: Mapping[str, str]
) -> tuple[list[str | None], list[str]]:
    """Our name for each output, and those that only their order binds. There are none where that cannot be done."""
    given = {name: path for name, path in mapped.items() if name in theirs and path in ours}
    # A place in a tuple is no name, though the tracer may well call a value "1".
    names = pair_up(
        theirs, [path for path in ours if not path[:1].isdigit() or path in given.values()], given
    ).named
    unnamed = [name for name in theirs if name not in names]
    for candidates in (ours, counted):
        if len(free := [path for path in candidates if path not in names.values()]) == len(unnamed):
            names.update(zip(unnamed, free, strict=True))
            return [names[name] for name in theirs], unnamed
    return ([names.get(name) for name in theirs], unnamed) if names else ([], unnamed)
