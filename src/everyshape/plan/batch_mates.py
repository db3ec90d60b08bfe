"""How much a row of a quantised graph's output depends on the other rows of its batch."""

import contextlib

from everyshape.compare.rule import relative_error
from everyshape.engine.references.base import ReferenceLost
from everyshape.engine.runtime_session import RuntimeSession
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.tensor import Tensor
from everyshape.search.probe import Probe
from everyshape.search.recipes import ALL_INPUTS, Values, step

_BATCH = 4
# Where the reference's own row moves by more, its first axis is no batch.
_ROUNDING = 1e-4


def batch_dependence(session: RuntimeSession, served: Values) -> float | None:
    """The largest relative change of a row, between a batch of four and a run alone. None where there is no batch."""
    answers, signature = session.graph.answers, session.graph.signature
    leading = {name: tensor.shape[0].text for name, tensor in signature.inputs.items() if tensor.shape}
    dim = next((text for text in leading.values() if text in signature.domain.dynamic), None)
    many, one = (
        dim and signature.domain.nearest({**signature.example, dim: size}, [dim]) for size in (_BATCH, 1)
    )
    if not (dim and many and one and many[dim] > 1 and one == {**many, dim: 1}):
        return None
    changes = []
    with contextlib.suppress(LibraryError, WorkerLost, ReferenceLost):
        batch = answers.at(Probe(tuple(many.items()), answers.seed, values=served))
        for row in range(many[dim]) if batch.outputs else ():
            rows = {name: _row(each, row) for name, each in batch.inputs.items() if leading.get(name) == dim}
            alone = answers.given(
                Probe.at(one, answers.seed, values={ALL_INPUTS: [step("step", row)]}),
                {**batch.inputs, **rows},
            )
            replies = session.run([batch, alone])
            got = [session.binding.arrange(each, batch.outputs) for each in replies if isinstance(each, list)]
            for (name, right), among, single in (
                zip(batch.outputs.items(), *got, strict=False) if len(got) == 2 else ()
            ):
                shapes = {
                    each.array.shape
                    for each in (_row(right, row), _row(among, row), single, alone.outputs.get(name, right))
                }
                if (
                    right.is_float
                    and len(shapes) == 1
                    and relative_error(alone.outputs[name], _row(right, row)) < _ROUNDING
                ):
                    changes.append(relative_error(_row(among, row), single))
    return max(changes, default=None)


def _row(tensor: Tensor, index: int) -> Tensor:
    return Tensor(tensor.dtype, tensor.array[index : index + 1]) if tensor.array.ndim else tensor
