"""The random part of the search: Hypothesis draws sizes and contents together."""

import functools
import json
import threading
from typing import Any

import hypothesis
from hypothesis import strategies as st

from everyshape.internals.hypothesis import REPEATABLE_BACKEND
from everyshape.search.probe import Probe
from everyshape.spec.signature import Signature

# Hypothesis seeds and restores the global random generators around each example.
_ONE_AT_A_TIME = threading.Lock()


def generate(signature: Signature, count: int, seed: int) -> tuple[Probe, ...]:
    """Up to `count` probes. Every cell of a case gets the same ones, so eager runs each of them once."""
    with _ONE_AT_A_TIME:
        return _generate(json.dumps({**signature.to_json(), "example": None}), count, seed) if count else ()


@functools.lru_cache(maxsize=32)
def _generate(arguments: str, count: int, seed: int) -> tuple[Probe, ...]:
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
    @hypothesis.given(_draws(signature))
    def collect(draw: tuple[Any, ...]) -> None:
        contents_seed, masks, *sizes = draw
        point = domain.nearest({**domain.lowest, **dict(zip(domain.dynamic, sizes, strict=True))})
        if point is not None:
            drawn.append(Probe.at(point, contents_seed, masks))

    collect()
    return tuple(dict.fromkeys(drawn))[:count]


def _draws(signature: Signature) -> st.SearchStrategy[tuple[Any, ...]]:
    def rows(longest: int) -> st.SearchStrategy[list[str]]:
        padded = st.builds(
            "{}:{}".format, st.sampled_from(["right", "left"]), st.integers(1, max(1, longest))
        )
        return st.lists(st.one_of(st.just("full"), padded, padded, st.just("empty")), min_size=1, max_size=4)

    domain = signature.domain
    largest = domain.nearest(domain.highest) or signature.example
    masks = {name: rows(t.shape[-1](largest) // 2) for name, t in signature.inputs.items() if t.is_mask}
    sizes = [st.integers(*domain.ranges[name]) for name in domain.dynamic]
    return st.tuples(st.integers(0, 2**31 - 1), st.fixed_dictionaries(masks) if masks else st.none(), *sizes)
