"""Each function that stands in for one of torch's gives its values, and its gradients."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from workarounds.agreement import assert_agree, ints, noise, repeatable

from everyshape import workarounds

quick = settings(repeatable, max_examples=40)
flags = st.booleans()


def assert_stands_in(name, call, *inputs):
    """`call` takes the function and then the inputs."""
    native = getattr(functional, name, None) or getattr(torch, name)
    assert_agree(lambda *x: call(getattr(workarounds, name), *x), lambda *x: call(native, *x), *inputs)


def indices(high, *shape):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(high))


@quick
@given(st.data(), st.sampled_from([("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)]), flags)
def test_interpolate(data, kind, align_corners):
    mode, spatial = kind
    x = noise(2, 2, *data.draw(ints(2, 9, spatial)), dtype=torch.float32)
    antialias = spatial == 2 and not align_corners and data.draw(flags)
    scales = st.sampled_from([0.5, 0.7, 1.05, 1.5, 2.0]).map(lambda scale: {"scale_factor": scale})
    to = data.draw(ints(1, 9, spatial).map(lambda size: {"size": size}) | scales)
    options = {"mode": mode, "align_corners": align_corners, "antialias": antialias, **to}
    torch.testing.assert_close(workarounds.interpolate(x, **options), functional.interpolate(x, **options))


@quick
@given(st.integers(0, 30), st.integers(-5, 5), st.integers(-5, 5))
def test_linspace(steps, start, end):
    torch.testing.assert_close(workarounds.linspace(start, end, steps), torch.linspace(start, end, steps))


@quick
@given(ints(1, 5, 2) | ints(1, 4, 3), flags)
@pytest.mark.filterwarnings("ignore:Since version")
def test_affine_grid(lengths, align_corners):
    theta = noise(2, len(lengths), len(lengths) + 1)
    assert_stands_in("affine_grid", lambda f, theta: f(theta, [2, 1, *lengths], align_corners), theta)


@quick
@given(ints(2, 5, 4), st.integers(1, 3))
def test_norms(shape, axes):
    x, tail = noise(*shape), shape[-axes:]
    assert_stands_in("layer_norm", lambda f, x, w, b: f(x, tail, w, b), x, noise(*tail), noise(*tail))
    scale = noise(shape[1])
    assert_stands_in("instance_norm", lambda f, x, w: f(x, weight=w, bias=w * 2), x, scale)
    assert_stands_in("instance_norm", lambda f, x: f(x, scale, scale.exp(), use_input_stats=False), x)


@quick
@given(
    st.sampled_from(["bik,bjk->bij", "ij,jk->ki", "bi,bj->jbi", "bij,bij->b", "bijk,kl->lbji"]), ints(0, 3, 5)
)
def test_einsum(equation, sizes):
    size_of = dict(zip("bijkl", sizes, strict=True))
    operands = [noise(*map(size_of.get, term)) for term in equation.partition("-")[0].split(",")]
    assert_stands_in("einsum", lambda f, *x: f(equation, *x), *operands)


@quick
@given(ints(1, 6, 3), st.integers(-3, 2), st.sampled_from([0.0, 0.3, 0.5, 1.0]), flags)
def test_reductions(shape, dim, q, keepdim):
    x = noise(*shape)
    assert_stands_in("cumprod", lambda f, x: f(x, dim), x)
    torch.testing.assert_close(workarounds.cumprod(x.round(), dim), x.round().cumprod(dim))
    assert_stands_in("quantile", lambda f, x: f(x, q, dim, keepdim), x)
    assert_stands_in("quantile", lambda f, x: f(x, q, keepdim=keepdim), x)
    assert_stands_in("cdist", lambda f, x: f(x, x[:, :2] + 0.3, 1 + 2 * q), x)
    points = x.round(), x[:, :2].round(), float("inf") if keepdim else 0.0
    torch.testing.assert_close(workarounds.cdist(*points), torch.cdist(*points))


@pytest.mark.parametrize("q", [0.1, 0.9, 0.999, 1 - 2**-24])
def test_a_quantile_of_a_long_sequence_keeps_the_fraction_of_its_rank(q):
    rank = torch.tensor(q).item() * 9999
    # Each value is its own rank, less the whole part of the one that is wanted.
    values = torch.arange(10_000.0) - int(rank)
    assert workarounds.quantile(values, q).item() == pytest.approx(rank % 1, abs=4e-6)


@pytest.mark.parametrize("options", [{"scale_factor": 1.7}, {"scale_factor": 0.6}, {"size": 7}], ids=str)
def test_nearest_exact(options):
    for length in range(2, 40):
        x = noise(1, 2, length)
        expected = torch.nn.functional.interpolate(x, mode="nearest-exact", **options)
        assert torch.equal(workarounds.interpolate(x, mode="nearest-exact", **options), expected), length


@quick
@given(st.integers(0, 6), st.sampled_from([(), (3,)]), flags)
def test_searchsorted_with_ties(count, rows, right):
    edges, values = noise(*rows, count).round().sort()[0], noise(3, 5).round()
    expected = torch.searchsorted(edges, values, right=right)
    torch.testing.assert_close(workarounds.searchsorted(edges, values, right=right), expected)


@quick
@given(ints(1, 5, 3), flags)
def test_sums_by_a_repeated_index(sizes, include_self):
    rows, width, count = sizes
    x, source, index = noise(rows, width), noise(count, width), indices(rows, count, width)
    assert_stands_in("index_add", lambda f, x, source: f(x, 0, index[:, 0], source, alpha=2), x, source)
    assert_agree(
        lambda x, source: workarounds.scatter_mean(x, 0, index, source, include_self=include_self),
        lambda x, source: x.scatter_reduce(0, index, source, "mean", include_self=include_self),
        x,
        source,
    )
    options = {"mode": "mean" if include_self else "sum", "padding_idx": -1}
    torch.testing.assert_close(
        workarounds.embedding_bag(index, x, **options), functional.embedding_bag(index, x, **options)
    )


@quick
@given(ints(2, 7, 2), flags)
def test_max_unpool2d(lengths, with_size):
    pooled, places = functional.max_pool2d(noise(2, 3, *lengths), 2, return_indices=True)
    size = lengths if with_size or any(length % 2 for length in lengths) else None
    assert_stands_in("max_unpool2d", lambda f, x: f(x, places, 2, output_size=size), pooled)


@quick
@given(ints(1, 4, 2), st.sampled_from(["none", "causal", "bool", "float"]), flags)
def test_attention_with_queries_that_see_no_key(lengths, masking, grouped):
    query, key = noise(2, 4, lengths[0], 3), noise(2, 2 if grouped else 4, lengths[1], 3)
    hidden = noise(2, 1, *lengths) > 0
    mask = {"bool": ~hidden, "float": noise(*hidden.shape).masked_fill(hidden, -torch.inf)}.get(masking)
    options = {"is_causal": masking == "causal", "enable_gqa": grouped}
    assert_stands_in(
        "scaled_dot_product_attention", lambda f, q, k: f(q, k, k * 2, mask, **options), query, key
    )


@quick
@given(
    st.sampled_from([8, 9, 16]), st.integers(2, 4), st.integers(3, 7), flags, st.none() | st.integers(2, 9)
)
@pytest.mark.filterwarnings("ignore:The length of signal is shorter")
def test_istft(n_fft, hop, frames, normalized, length):
    pairs, window = noise(2, n_fft // 2 + 1, frames, 2), torch.hamming_window(n_fft, dtype=torch.float64)
    options = {"window": window, "normalized": normalized, "length": length}
    expected = torch.istft(torch.view_as_complex(pairs), n_fft, hop, **options)
    torch.testing.assert_close(workarounds.istft(pairs, n_fft, hop, **options), expected)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: workarounds.interpolate(x, 3, mode="area"), "mode 'area'"),
        (lambda x: workarounds.einsum("...i,...i->...", x, x), "no ... and no diagonal"),
        (lambda x: workarounds.quantile(x, 1.5), "q must be"),
        (lambda x: workarounds.scaled_dot_product_attention(x, x, x, dropout_p=0.1), "dropout_p"),
        (lambda x: workarounds.embedding_bag(x[0].long(), x[0], mode="max"), "mode must be"),
    ],
)
def test_an_argument_that_is_not_supported_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(noise(2, 3, 4))
