"""What everyshape relies on in Hypothesis beyond its public API."""

from collections.abc import Callable
from typing import Any

from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, HypothesisProvider
from hypothesis.internal.conjecture.shrinking import Float, Integer

# The name of a backend whose draws depend on the seed alone.
REPEATABLE_BACKEND = "everyshape"


class _WithoutLocalConstants(HypothesisProvider):
    """Hypothesis's own provider, less the constants that it takes from whatever modules are imported.

    Those would make pytest and the command line draw different shapes from one seed, and are cached in `.hypothesis/`.
    """

    def _maybe_draw_constant(self, *arguments: Any, **options: Any) -> None:
        return None


AVAILABLE_PROVIDERS[REPEATABLE_BACKEND] = f"{__name__}.{_WithoutLocalConstants.__qualname__}"


def shrink_number(number: float, still_fails: Callable[[Any], bool]) -> Any:
    """The simplest number that Hypothesis's shrinkers reach from this one. `find` cannot be given a start."""
    sign = -1 if number < 0 and not still_fails(-number) else 1
    shrinker = Float if isinstance(number, float) else Integer
    return sign * shrinker.shrink(abs(number), lambda smaller: still_fails(sign * smaller))  # type: ignore[no-untyped-call]
