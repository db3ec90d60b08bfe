"""The numbers that a model and its graph are both given in place of their own random draws."""

from __future__ import annotations

from typing import Any

import numpy as np

# A draw repeats this many numbers. It is a prime, so that no row repeats another of a usual width.
NOISE_PERIOD = 4099


def noise_table(number: int, is_normal: bool) -> Any:
    """Standard normal or uniform numbers for a call's draw with this `number`, counted from 0."""
    # Only the legacy generator gives the same stream under every numpy.
    rng = np.random.RandomState(number)
    values = rng.standard_normal(NOISE_PERIOD) if is_normal else rng.random_sample(NOISE_PERIOD)
    return values.astype(np.float32)
