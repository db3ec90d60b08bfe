"""Find sizes at which a model runs, where there is no example to go by."""

import itertools
import re
from collections.abc import Iterator, Mapping

from everyshape.infer.draft import Draft, Place, example_shapes
from everyshape.infer.layout import expression_in
from everyshape.infer.oracle import Oracle
from everyshape.infer.roles import cache_axis, token_axis
from everyshape.spec.expression import Range

# A size for the first dim, and what each further one has more.
_GUESSES = [
    (7, 2),
    (16, 0),
    (32, 16),
    (64, 0),
    (224, 0),
    (256, 64),
    (384, 0),
    (512, 0),
    (3000, 0),
    (16000, 0),
]
# Each of so many unnamed axes is tried alone as a batch.
_MOST_BATCH_AXES = 3
# Exporters declare these dynamic, though weights settle them.
_SETTLED = {"channel": 3, "feature": 80, "mel": 80}


def is_settled_by_weights(name: str) -> bool:
    return any(word in name.lower() for word in _SETTLED)


def guess_sizes(draft: Draft, oracle: Oracle, ranges: Mapping[str, Range], wanted: Mapping[str, int]) -> bool:
    """Give every axis a size, within any range that was given, and say whether the reference takes them."""
    unknown = [
        (path, i) for path, leaf in draft.items() for i, axis in enumerate(leaf.axes) if axis.size is None
    ]
    guesses = list(_guesses(draft, unknown, ranges, wanted))
    for sizes in [*guesses, *_with_a_sum(draft, guesses[0]), guesses[0]]:
        for (path, index), size in sizes.items():
            draft[path].axes[index].size = size
        measure = oracle.measure(example_shapes(draft))
        if measure and measure.work < float("inf"):
            return True
    return False


def _guesses(
    draft: Draft, unknown: list[Place], ranges: Mapping[str, Range], wanted: Mapping[str, int]
) -> Iterator[dict[Place, int]]:
    labels = {}
    for path, index in unknown:
        leads = index == 0 and len(draft[path].axes) > 1
        label = "batch" if leads or draft[path].role == "lengths" else re.sub(r"\d+", "", path) + f" {index}"
        labels[path, index] = _name_of(draft, (path, index)) or label
    expressions = {label: expression_in(label) for label in labels.values()}
    names = list(
        dict.fromkeys(n for label, e in expressions.items() for n in (sorted(e.names) if e else [label]))
    )
    batches = {label for (path, index), label in labels.items() if index == 0 and len(draft[path].axes) > 1}
    batches = {
        name
        for name in names
        if "batch" in name.lower() or (name in batches and not re.search("seq|len", name))
    }
    # A state may have its batch on any axis. With a batch of 1, broadcasting would hide that.
    unnamed = [labels[place] for place in unknown if place[0] != unknown[0][0] and not _name_of(draft, place)]
    later = [name for name in dict.fromkeys(unnamed) if name not in batches]
    others_too = [*([name] for name in later[:_MOST_BATCH_AXES]), *([later] if len(later) > 1 else [])]
    plans = [(2, batches), *((2, batches | set(more)) for more in others_too), (1, batches)]
    for (batch, batches), (first, gap) in itertools.product(plans, _GUESSES):
        others = iter(itertools.count(first, gap))
        chosen = {}
        for name in names:
            settled = next((size for word, size in _SETTLED.items() if word in name.lower()), None)
            size = batch if name in batches else settled or next(others)
            low, high = ranges.get(name, (size, size))
            chosen[name] = wanted.get(name, min(max(size, low), high))
        sizes = {
            place: expression(chosen) if (expression := expressions[label]) else chosen[label]
            for place, label in labels.items()
        }
        yield {**sizes, **_token_counts(draft, sizes)}


def _with_a_sum(draft: Draft, sizes: Mapping[Place, int]) -> Iterator[dict[Place, int]]:
    """A mask, whatever it is called, may be as long as a cache and the new tokens together."""
    for path, index in sizes:
        if index == 1 and len(draft[path].axes) == 2:
            others = {size for (name, axis), size in sizes.items() if axis and name != path}
            for pair in itertools.combinations(sorted(others), 2):
                yield {**sizes, (path, index): sum(pair)}


def _name_of(draft: Draft, place: Place) -> str | None:
    dynamic = draft[place[0]].axes[place[1]].dynamic
    return dynamic and dynamic.name


def _token_counts(draft: Draft, sizes: Mapping[Place, int]) -> dict[Place, int]:
    """The lengths of masks and positions, whatever they are called."""

    def size_of(place: Place | None) -> int:
        return 0 if place is None else sizes.get(place, draft[place[0]].axes[place[1]].size or 0)

    counts = {}
    for path, leaf in draft.items():
        role, last = leaf.role, (path, len(leaf.axes) - 1)
        if (
            role in ("mask", "padding", "positions")
            and last in sizes
            and not leaf.given
            and len(leaf.axes) <= 2
        ):
            cache = None if role == "positions" else cache_axis(draft, path)
            counts[last] = size_of(token_axis(draft, path)) + size_of(cache) or sizes[last]
    return counts
