import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from workarounds.agreement import assert_agree, ints, noise, repeatable

from everyshape import workarounds


@repeatable
@given(st.data(), st.integers(1, 3), st.integers(1, 3), st.sampled_from([(), (1,), (2,)]), st.booleans())
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolution_agrees_with_torch(data, spatial, groups, batch, with_bias):
    kernel, dilation, slack = (data.draw(ints(low, high, spatial)) for low, high in [(1, 4), (1, 2), (0, 4)])
    padding = data.draw(st.sampled_from(["same", "valid"]) | st.integers(0, 2) | ints(0, 2, spatial))
    stride = 1 if padding == "same" else data.draw(st.integers(1, 3) | ints(1, 3, spatial))
    per_group, filters = data.draw(ints(1, 2, 2))
    lengths = [
        step * (taps - 1) + 1 + extra for taps, step, extra in zip(kernel, dilation, slack, strict=True)
    ]
    inputs = [noise(*batch, groups * per_group, *lengths), noise(groups * filters, per_group, *kernel)]
    inputs += [noise(groups * filters)] * with_bias

    def convolve_with(library):
        convolve = getattr(library, f"conv{spatial}d")
        return lambda *tensors: convolve(
            *tensors, stride=stride, padding=padding, dilation=dilation, groups=groups
        )

    assert_agree(convolve_with(workarounds), convolve_with(torch.nn.functional), *inputs)
    if not isinstance(padding, str):
        options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        by_windows = functools.partial(workarounds.grouped_conv, **options)
        assert_agree(by_windows, convolve_with(torch.nn.functional), *inputs)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"padding": "full"}, ValueError, "'same', 'valid' or integers"),
        ({"padding": "same", "stride": 2}, ValueError, "stride of 1"),
        ({"padding": -1}, ValueError, "padding must be at least 0"),
        ({"padding": torch.tensor(1)}, TypeError, "cannot come from a size"),
        ({"stride": (1, 1, 1)}, ValueError, "stride has 3 values for 2"),
        ({"dilation": 1.5}, TypeError, "dilation must be an integer"),
        ({"groups": 0}, ValueError, "groups must be at least 1"),
        ({"input": noise(5, 5)}, ValueError, "input must have 4 dims"),
        ({"weight": noise(1, 3, 3)}, ValueError, "weight must have 4 dims"),
    ],
)
def test_convolution_rejects(arguments, error, message):
    with pytest.raises(error, match=message):
        workarounds.correlate2d(**{"input": noise(1, 1, 5, 5), "weight": noise(1, 1, 3, 3), **arguments})
