"""The random part of the search: Hypothesis draws sizes, mask rows and recipes for values together."""

import functools
import json
import threading
from typing import Any

import hypothesis
from hypothesis import strategies as st

from everyshape.internals.hypothesis import REPEATABLE_BACKEND
from everyshape.search.probe import Probe
from everyshape.search.recipes import ValueHints, free_inputs, step
from everyshape.spec.signature import Signature
from everyshape.spec.tensors import TensorSpec

# Hypothesis seeds and restores the global random generators around each example.
_ONE_AT_A_TIME = threading.Lock()
# The cells of one case run close together, so only the latest few cases need their draws kept.
_CACHED_CASES = 32
# Short lists keep a counterexample readable. A mask's rows repeat to fill its batch.
_MOST_MASK_ROWS = 4
_MOST_STEPS = 3
# Round numbers are drawn as far out as normal draws commonly go.
_LARGEST_ROUND = 3
_LARGEST_SEED = 2**31 - 1


def generate(
    signature: Signature, count: int, seed: int, hints: ValueHints | None = None
) -> tuple[Probe, ...]:
    """Up to `count` probes. Every cell of a case gets the same ones, so eager runs each of them once."""
    if not count:
        return ()
    with _ONE_AT_A_TIME:
        return _generate(json.dumps({**signature.to_json(), "example": None}), count, seed, hints)


@functools.lru_cache(maxsize=_CACHED_CASES)
def _generate(arguments: str, count: int, seed: int, hints: ValueHints | None) -> tuple[Probe, ...]:
    signature = Signature(**json.loads(arguments))
    domain, drawn = signature.domain, []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        backend=REPEATABLE_BACKEND,
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(_draws(signature, hints))
    def collect(draw: tuple[Any, ...]) -> None:
        contents_seed, masks, values, *sizes = draw
        point = domain.nearest({**domain.lowest, **dict(zip(domain.dynamic, sizes, strict=True))})
        if point is not None:
            drawn.append(Probe.at(point, contents_seed, masks, values))

    collect()
    return tuple(dict.fromkeys(drawn))[:count]


def _draws(signature: Signature, hints: ValueHints | None) -> st.SearchStrategy[tuple[Any, ...]]:
    def rows(kinds: tuple[str, ...], longest: int) -> st.SearchStrategy[list[str]]:
        sides = [side for side in ("right", "left") if side in kinds]
        choices = [st.just("full")]
        if sides:
            padded = st.builds("{}:{}".format, st.sampled_from(sides), st.integers(1, max(1, longest)))
            choices += [padded, padded]
        if "empty" in kinds:
            choices.append(st.just("empty"))
        return st.lists(st.one_of(choices), min_size=1, max_size=_MOST_MASK_ROWS)

    domain = signature.domain
    largest = domain.nearest(domain.highest) or signature.example
    masks = {
        name: rows(t.rows, t.shape[-1](largest) // 2) for name, t in signature.inputs.items() if t.is_mask
    }
    sizes = [st.integers(*domain.ranges[name]) for name in domain.dynamic]
    values: st.SearchStrategy[Any] = st.none()
    if hints and hints.tries_equal_values:
        recipes = {
            name: _recipes(tensor, hints.thresholds) for name, tensor in free_inputs(signature).items()
        }
        choices: list[st.SearchStrategy[Any]] = [st.none(), st.fixed_dictionaries({}, optional=recipes)]
        if hints.other_sides:
            choices.append(st.sampled_from([dict(each) for each in hints.other_sides]))
        values = st.one_of(choices)
    seeds = st.integers(0, _LARGEST_SEED)
    return st.tuples(seeds, st.fixed_dictionaries(masks) if masks else st.none(), values, *sizes)


def _recipes(tensor: TensorSpec, thresholds: tuple[float, ...]) -> st.SearchStrategy[list[str]]:
    """Ordinary values that a normal draw never gives: round ones, the model's own, and the same ones many times."""
    numbers: list[st.SearchStrategy[Any]] = [st.just(0)]
    if "float" in tensor.dtype:
        quarters = st.integers(-4 * _LARGEST_ROUND, 4 * _LARGEST_ROUND).map(lambda count: count / 4)
        numbers += [st.integers(-_LARGEST_ROUND, _LARGEST_ROUND), quarters]
    if tensor.has_range:
        numbers.append(st.sampled_from(["low", "high"]))
    if thresholds:
        numbers.append(st.sampled_from(thresholds))
    placed = st.builds(step, st.sampled_from(["some", "one", "all"]), st.one_of(numbers))
    return st.lists(st.one_of(placed, st.just("repeats")), min_size=1, max_size=_MOST_STEPS)
