"""What everyshape relies on in Hypothesis beyond its public API."""

from typing import Any

from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, HypothesisProvider

# The name of a backend whose draws depend on the seed alone.
REPEATABLE_BACKEND = "everyshape"


class _WithoutLocalConstants(HypothesisProvider):
    """Hypothesis's own provider, less the constants that it takes from whatever modules are imported.

    Those would make pytest and the command line draw different shapes from one seed, and are cached in `.hypothesis/`.
    """

    def _maybe_draw_constant(self, *arguments: Any, **options: Any) -> None:
        return None


AVAILABLE_PROVIDERS[REPEATABLE_BACKEND] = _WithoutLocalConstants
