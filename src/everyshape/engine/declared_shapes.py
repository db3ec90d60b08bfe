"""Whether a graph's outputs have the shapes that it declares for them. Compilers and bindings rely on those."""

import contextlib

from everyshape.protocol.graph import Artifact
from everyshape.protocol.runtime import GraphOutputs
from everyshape.protocol.tensor import Tensors
from everyshape.search.trials import Outcome
from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression
from everyshape.spec.trees import output_label


def broken_declaration(graph: Artifact, fed: Tensors, got: GraphOutputs) -> Outcome | None:
    """A name that no input has, or that two have at different sizes, may stand for any size."""
    seen: dict[str, set[int]] = {}
    for name, (_, dims) in graph.inputs.items():
        for dim, size in zip(dims or (), fed[name].array.shape, strict=False):
            seen.setdefault(str(dim), set()).add(size)
    sizes = {name: min(own) for name, own in seen.items() if len(own) == 1 and name != "None"}
    for name, leaves in zip(graph.outputs, got, strict=False):
        dims = graph.output_dims.get(name)
        if dims is None or len(leaves) != 1:
            continue
        shape, claimed = leaves[0].array.shape, [_size(dim, sizes) for dim in dims]
        if len(shape) != len(dims) or any(
            c not in (None, size) for c, size in zip(claimed, shape, strict=True)
        ):
            declared = ", ".join("?" if dim is None else str(dim) for dim in dims)
            message = f"{output_label(name)} has shape {shape}; the graph declares [{declared}]"
            return Outcome("mismatch", message, aspect=f"declared {name}")
    return None


def _size(dim: int | str | None, sizes: dict[str, int]) -> int | None:
    if not isinstance(dim, str) or dim in sizes:
        return sizes[dim] if isinstance(dim, str) else dim
    with contextlib.suppress(InputError, KeyError, ZeroDivisionError):
        return Expression(dim)(sizes)
    return None
