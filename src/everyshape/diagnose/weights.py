"""Whether a user's file holds the weights of the model that it is checked against."""

import math

from everyshape.diagnose.experiments import Experiments
from everyshape.protocol.reference import Fingerprint
from everyshape.wording import some_of

# Two sums of the same float32 weights differ only by the order of their terms.
_SAME = 1e-6


def other_weights(experiments: Experiments) -> str | None:
    """A note that names the weights for which the file has other values, where nothing passes because of that."""
    if (
        experiments.result.status != "mismatch"
        or experiments.passing()
        or experiments.compare.comparator.reduced
    ):
        return None
    ours = experiments.graph.answers.reference.fingerprints()
    theirs = experiments.workspace.graphs.fingerprint(str(experiments.graph.path))
    # A weight that the file lacks may have been folded or dropped, so it must have a stranger of that size.
    strangers = {weight.size for weight in theirs if not any(_is_same(weight, own) for own in ours)}
    changed = [
        own.name for own in ours if own.size in strangers and not any(_is_same(own, w) for w in theirs)
    ]
    if not changed:
        return None
    named = some_of(changed)
    return (
        f"the file has other weights than the model: {len(changed)} of {len(ours)} differ ({named}). "
        "Load the checkpoint that it was exported from"
    )


def _is_same(a: Fingerprint, b: Fingerprint) -> bool:
    near_zero = _SAME * math.sqrt(a.squares)
    return (
        a.size == b.size
        and math.isclose(a.squares, b.squares, rel_tol=_SAME)
        and math.isclose(a.total, b.total, rel_tol=_SAME, abs_tol=near_zero)
    )
