"""What the property tests of the workarounds share."""

import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

repeatable = settings(
    database=None,
    derandomize=True,
    deadline=None,
    max_examples=120,
    suppress_health_check=[HealthCheck.too_slow],
)


def ints(low, high, count):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


def noise(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def assert_agree(ours, reference, *inputs):
    """Both functions give the same output, and the same gradient for each input."""
    results = []
    for function in (ours, reference):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        output = function(*leaves)
        results.append(
            (output, torch.autograd.grad(output, leaves, noise(*output.shape, dtype=output.dtype)))
        )
    torch.testing.assert_close(*results)
