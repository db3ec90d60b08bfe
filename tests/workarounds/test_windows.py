import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from workarounds.agreement import assert_agree, ints, noise, repeatable

from everyshape import workarounds

functional = torch.nn.functional
batches = st.sampled_from([(), (1,), (2,)])


@st.composite
def geometries(draw, spatial):
    """Spatial sizes, and window arguments that fit them."""
    bounds = {"kernel_size": (1, 4), "dilation": (1, 3), "padding": (0, 2), "stride": (1, 4)}
    window = {name: draw(ints(low, high, spatial)) for name, (low, high) in bounds.items()}
    lengths = [
        max(1, dilation * (taps - 1) + 1 - 2 * padding) + draw(st.integers(0, 5))
        for taps, dilation, padding, _ in zip(*window.values(), strict=True)
    ]
    return lengths, window


def unfold_by_views(x, kernel_size, dilation, padding, stride):
    """F.unfold takes images only. Tensor.unfold gives a reference for any number of dims."""
    spatial = len(kernel_size)
    x = functional.pad(x, [side for side in reversed(padding) for _ in range(2)])
    for axis in range(spatial):
        x = x.unfold(2 + axis, dilation[axis] * (kernel_size[axis] - 1) + 1, stride[axis])[
            ..., :: dilation[axis]
        ]
    return x.flatten(2, 1 + spatial).flatten(3).transpose(2, 3).flatten(1, 2)


@repeatable
@given(geometries(2), batches)
def test_unfold_and_fold_agree_with_torch_on_images(geometry, batch):
    lengths, window = geometry
    x = noise(*batch, 2, *lengths)
    assert_agree(lambda x: workarounds.unfold(x, **window), lambda x: functional.unfold(x, **window), x)
    assert_agree(
        lambda columns: workarounds.fold(columns, lengths, **window),
        lambda columns: functional.fold(columns, lengths, **window),
        noise(*functional.unfold(x, **window).shape),
    )


@repeatable
@given(geometries(1) | geometries(3))
def test_in_one_and_three_dims_unfold_takes_windows_and_fold_is_its_adjoint(geometry):
    lengths, window = geometry
    x = noise(2, 2, *lengths).requires_grad_()
    assert_agree(
        lambda x: workarounds.unfold(x, **window), lambda x: unfold_by_views(x, **window), x.detach()
    )
    unfolded = unfold_by_views(x, **window)
    assert_agree(
        lambda columns: workarounds.fold(columns, lengths, **window),
        lambda columns: torch.autograd.grad(unfolded, x, columns, create_graph=True)[0],
        noise(*unfolded.shape),
    )


def test_single_ints_stand_for_every_dim():
    x = noise(2, 3, 6, 6)
    columns = workarounds.unfold(x, 3, 1, 1, 2)
    torch.testing.assert_close(columns, functional.unfold(x, 3, 1, 1, 2))
    torch.testing.assert_close(
        workarounds.fold(columns, 6, 3, 1, 1, 2), functional.fold(columns, 6, 3, 1, 1, 2)
    )


def test_fold_keeps_an_infinity_in_its_place():
    columns = noise(1, 4, 9)
    columns[0, 0, 0] = math.inf
    torch.testing.assert_close(workarounds.fold(columns, 4, 2), functional.fold(columns, 4, 2))


@repeatable
@given(st.data(), st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(1, 5))
def test_sliding_windows_agrees_with_tensor_unfold(data, shape, step):
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    size = data.draw(st.integers(1, shape[dim]))
    assert_agree(
        lambda x: workarounds.sliding_windows(x, dim, size, step),
        lambda x: x.unfold(dim, size, step),
        noise(*shape),
    )


@pytest.mark.parametrize(
    ("name", "shape", "arguments", "error", "message"),
    [
        ("sliding_windows", (2, 4), (1, 5, 1), ValueError, "spans 5 does not fit an axis of 4"),
        ("sliding_windows", (2, 4), (1, 2, 0), ValueError, "step must be at least 1"),
        ("sliding_windows", (2, 4), (2, 2, 1), IndexError, "dim 2 is out of range"),
        ("unfold", (1, 1, 4, 4), (3, 2), ValueError, "spans 5 does not fit"),
        ("unfold", (4, 4), (2,), ValueError, "1 to 3 spatial dims"),
        ("unfold", (1, 1, 2, 2, 2, 2), (2,), ValueError, "1 to 3 spatial dims"),
        ("unfold", (1, 1, 4, 4, 4), ((2, 2),), ValueError, "input must have 4 dims"),
        ("fold", (1, 5, 9), (4, 2), ValueError, "5 rows"),
        ("fold", (1, 4, 8), (4, 2), ValueError, "8 columns, but output_size has 9 windows"),
        ("fold", (1, 1, 4, 9), (4, 2), ValueError, "input must have 3 dims"),
    ],
)
def test_windows_reject(name, shape, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(workarounds, name)(noise(*shape), *arguments)
