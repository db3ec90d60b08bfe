import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from workarounds.agreement import assert_agree, ints, noise, repeatable

from everyshape import workarounds

interpolate = torch.nn.functional.interpolate


def image(lengths):
    return noise(1, 2, *lengths, dtype=torch.float32)


@st.composite
def resizings(draw, values):
    spatial = draw(st.integers(1, 3))
    return draw(ints(4, 120 // spatial**2, spatial)), draw(values | st.tuples(*[values] * spatial))


scalings = resizings(st.floats(0.25, 3.5) | st.sampled_from([0.5, 0.7, 1.05, 1.5, 2, 2.05]))


@repeatable
@given(resizings(st.integers(1, 45)))
@example(([2], 82))  # Integer arithmetic gives 41 * 2 // 82 == 1; torch's float32 gives 0.
def test_resizing_to_a_size_agrees_with_torch(resizing):
    lengths, size = resizing
    assert_agree(
        lambda x: workarounds.interpolate_nearest(x, size), lambda x: interpolate(x, size), image(lengths)
    )


@repeatable
@given(scalings, st.sampled_from([None, False, True]))
@example(([90], 0.7), None)
@example(([10, 10], (1.05, 2.05)), None)
@example(([10, 118], (1.05, 1.0)), None)
@example(([10, 119], (1.05, 1.0)), None)
def test_resizing_by_a_scale_picks_the_same_pixels_as_torch(scaling, recompute):
    x, arguments = image(scaling[0]), {"scale_factor": scaling[1], "recompute_scale_factor": recompute}
    assert torch.equal(workarounds.interpolate_nearest(x, **arguments), interpolate(x, **arguments))


# Where a scale such as 1.05 leaves a size unchanged, torch's backward picks other pixels than its forward.
@repeatable
@given(resizings(st.sampled_from([0.3, 0.5, 0.7, 1.4, 1.5, 2, 3.3])))
def test_resizing_by_a_scale_has_the_gradient_of_torch(scaling):
    lengths, scale = scaling
    assert_agree(
        lambda x: workarounds.interpolate_nearest(x, scale_factor=scale),
        lambda x: interpolate(x, scale_factor=scale),
        image(lengths),
    )


@pytest.mark.parametrize(
    ("lengths", "arguments", "error", "message"),
    [
        ([4], {}, ValueError, "either size or scale_factor"),
        ([4], {"size": 2, "scale_factor": 2}, ValueError, "either size or scale_factor"),
        ([4], {"size": 2, "recompute_scale_factor": True}, ValueError, "needs a scale_factor"),
        ([4], {"scale_factor": 0.1}, ValueError, "output size must be at least 1"),
        ([4], {"scale_factor": float("nan")}, ValueError, "positive and finite"),
        ([4], {"scale_factor": torch.tensor(2.0)}, TypeError, "pass size="),
        ([0], {"size": 2}, ValueError, "size of the input must be at least 1"),
        ([], {"size": 2}, ValueError, "3 to 5 dims"),
    ],
)
def test_resizing_rejects(lengths, arguments, error, message):
    with pytest.raises(error, match=message):
        workarounds.interpolate_nearest(image(lengths), **arguments)
