"""pad_to_multiple, roll and squeeze."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from workarounds.agreement import assert_agree, ints, noise, repeatable

from everyshape import workarounds


@repeatable
@given(st.data(), st.integers(1, 3), st.sampled_from(["constant", "reflect", "replicate", "circular"]))
def test_pad_to_multiple_agrees_with_pad(data, spatial, mode):
    multiples = data.draw(ints(1, 5, spatial))
    lengths = data.draw(ints(3 if mode in ("reflect", "circular") else 1, 11, spatial))
    value = data.draw(st.floats(-9, 9)) if mode == "constant" else 0
    amounts = [-length % multiple for length, multiple in zip(lengths, multiples, strict=True)]
    pads = [side for amount in reversed(amounts) for side in (0, amount)]
    assert_agree(
        lambda x: workarounds.pad_to_multiple(x, multiples, list(range(-spatial, 0)), mode, value),
        lambda x: torch.nn.functional.pad(x, pads, mode, value),
        noise(2, 2, *lengths),
    )


@repeatable
@given(st.data(), st.lists(st.integers(0, 6), min_size=1, max_size=4))
def test_roll_agrees_with_torch(data, shape):
    dim = st.integers(-len(shape), len(shape) - 1)
    dims = data.draw(st.none() | dim | st.lists(dim, min_size=1, max_size=3))
    shifts = data.draw(ints(-20, 20, len(dims)) if isinstance(dims, list) else st.integers(-20, 20))
    arguments = [shifts] if dims is None else [shifts, dims]
    assert_agree(
        lambda x: workarounds.roll(x, *arguments), lambda x: torch.roll(x, *arguments), noise(*shape)
    )


@repeatable
@given(st.data(), st.lists(st.integers(0, 3), min_size=1, max_size=5), st.booleans())
def test_squeeze_agrees_with_torch(data, shape, from_the_back):
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    x = noise(*(1 if axis in axes else size for axis, size in enumerate(shape)))
    dims = [axis - len(shape) * from_the_back for axis in axes]
    assert_agree(lambda x: workarounds.squeeze(x, dims), lambda x: torch.squeeze(x, dims), x)


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("pad_to_multiple", (0,), ValueError, "multiple must be at least 1"),
        ("pad_to_multiple", (4, (1, -1)), ValueError, "names a dim twice"),
        ("pad_to_multiple", (4, -1, "edge"), ValueError, "mode must be one of"),
        ("pad_to_multiple", (4, -1, "replicate", 1.0), ValueError, "takes no value"),
        ("pad_to_multiple", (8, -1, "reflect"), ValueError, "cannot reflect 5 entries of dim 1"),
        ("roll", ((1, 2), 0), ValueError, "one shift for each dim"),
        ("roll", (0.5, 0), TypeError, "shift must be an integer"),
        ("roll", (1, 2), IndexError, "out of range"),
        ("squeeze", (), ValueError, "name the dims"),
        ("squeeze", (1,), ValueError, "its size is 3, not 1"),
        ("squeeze", ("batch",), TypeError, "must be an int"),
    ],
)
def test_rejections(name, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(workarounds, name)(noise(1, 3), *arguments)
