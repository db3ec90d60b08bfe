import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from workarounds.agreement import assert_agree, ints, noise, repeatable

from everyshape import workarounds

functional = torch.nn.functional


@pytest.mark.parametrize("kind", ["avg", "max"])
@repeatable
@given(st.data(), st.integers(1, 3), st.sampled_from([(), (1,), (2,)]))
def test_adaptive_pooling_agrees_with_torch(kind, data, spatial, batch):
    bins = st.integers(1, 9)
    size = data.draw(bins if spatial == 1 else bins | st.tuples(*[bins | st.none()] * spatial))
    name = f"adaptive_{kind}_pool{spatial}d"
    x = noise(*batch, 2, *data.draw(ints(1, 14, spatial)))
    assert_agree(
        lambda x: getattr(workarounds, name)(x, size), lambda x: getattr(functional, name)(x, size), x
    )


@pytest.mark.parametrize("name", ["adaptive_avg_pool1d", "adaptive_max_pool1d"])
@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
def test_a_value_that_is_not_finite_stays_in_its_bin(name, value):
    x = noise(1, 1, 10)
    x[0, 0, 4] = value
    torch.testing.assert_close(
        getattr(workarounds, name)(x, 4), getattr(functional, name)(x, 4), equal_nan=True
    )


def test_a_half_precision_average_does_not_overflow():
    x = torch.full((1, 1, 64), 30000.0, dtype=torch.float16)
    torch.testing.assert_close(workarounds.adaptive_avg_pool1d(x, 2), x[..., :2])


@pytest.mark.parametrize(
    ("x", "arguments", "error", "message"),
    [
        (noise(1, 4, 4), (2, True), ValueError, "return_indices"),
        (noise(1, 4, 4), (0,), ValueError, "output_size must be at least 1"),
        (noise(1, 4, 4), ((2, 2, 2),), ValueError, "3 values for 2"),
        (noise(1, 0, 4), (2,), ValueError, "size of dim 1 must be at least 1"),
        (noise(4, 4), (2,), ValueError, "input must have 4 dims"),
        (noise(1, 4, 4).long(), (2,), TypeError, "floating-point"),
    ],
)
def test_pooling_rejects(x, arguments, error, message):
    with pytest.raises(error, match=message):
        workarounds.adaptive_max_pool2d(x, *arguments)
