"""A scripted `if` drops the batch axis of a single sample, so the transpose after it meets two ranks."""

import torch

from everyshape import Case


@torch.jit.script_if_tracing
def unwrap_single(x):
    return x[0] if x.size(0) == 1 else x


class BranchThenTranspose(torch.nn.Module):
    def forward(self, x):
        return unwrap_single(x).transpose(-1, -2).reshape(-1, 3)


class KeepTheRank(torch.nn.Module):
    """Keep the batch axis for a single sample too: an ONNX Transpose serves one rank only."""

    def forward(self, x):
        return x.transpose(-1, -2).reshape(-1, 3)


case = Case(
    BranchThenTranspose,
    inputs={"x": "float32[batch, 3, 4]"},
    dims={"batch": (1, 16)},
    example={"batch": 2},
    workarounds=[KeepTheRank],
)
