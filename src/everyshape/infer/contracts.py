"""What a graph's operators document of their inputs. Nothing is asked of them outside that."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from everyshape.evidence import Note
from everyshape.infer.draft import Draft
from everyshape.infer.layout import Layout
from everyshape.infer.roles import cache_axis, token_axis

_GROUP_QUERY_ATTENTION = "GroupQueryAttention"


@dataclass(frozen=True)
class Contract:
    """Narrower specs for some `inputs`, conditions on the sizes, and what a user is `told` of them."""

    inputs: Mapping[str, str] = field(default_factory=dict)
    where: Sequence[str] = ()
    told: Sequence[Note] = ()


def contract_of(
    operators: Collection[str], draft: Draft, layout: Layout, specs: Mapping[str, str]
) -> Contract:
    """onnxruntime's GroupQueryAttention is given a count of each row's tokens in place of the mask."""
    masks = [path for path, leaf in draft.items() if leaf.role in ("mask", "padding") and not leaf.given]
    if _GROUP_QUERY_ATTENTION not in operators or not masks:
        return Contract()
    tokens, cache, where = token_axis(draft, masks[0]), cache_axis(draft, masks[0]), list[str]()
    if tokens and cache:
        batch, new, past = (layout.axes[path][axis] for path, axis in [(masks[0], 0), tokens, cache])
        if not any(text.isdecimal() for text in (batch, new, past)):
            where.append(f"{past} == 0 or {new} == 1 or {batch} == 1")
    note = Note(
        f"{_GROUP_QUERY_ATTENTION} was held to the shapes that it serves: a prompt with an empty cache, steps of "
        "one token, and longer steps in a batch of one. It cannot skip padding that comes before a token, "
        "so no row was padded"
    )
    return Contract({path: specs[path].rpartition(":")[0] + ":full" for path in masks}, where, [note])
