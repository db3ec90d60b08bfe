"""A decoder that skips its causal mask when there is one token, and is exported with one token."""

import torch

from everyshape import Case, Workaround


class MaskIfNeeded(torch.nn.Module):
    def forward(self, x):
        scores = x @ x.transpose(1, 2)
        if x.shape[1] > 1:
            steps = torch.arange(x.shape[1])
            scores = scores.masked_fill(steps[:, None] < steps, -1e4)
        return scores.softmax(2) @ x


case = Case(
    MaskIfNeeded,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (1, 24)},
    example={"batch": 2, "t": 1},
    workarounds=[Workaround("export_with_several_tokens", example={"t": 6})],
    sources=["https://github.com/huggingface/optimum/pull/1473"],
)
