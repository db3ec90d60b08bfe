"""A causal attention block between two layer norms. A large input offset and a sharp softmax magnify its
rounding errors.
"""

import torch

from everyshape import Case


class CausalBlock(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm_in = torch.nn.LayerNorm(16)
        self.project = torch.nn.Linear(16, 3 * 16)
        self.norm_out = torch.nn.LayerNorm(16)

    def forward(self, x):
        batch, length, width = x.shape
        x = self.norm_in(x + 50.0)
        heads = self.project(x).reshape(batch, length, 3, 2, 8)
        query, key, value = heads.permute(2, 0, 3, 1, 4).unbind(0)
        steps = torch.arange(length)
        scores = 3.0 * (query @ key.transpose(2, 3))
        weights = scores.masked_fill(steps[:, None] < steps, float("-inf")).softmax(3)
        return self.norm_out(x + (weights @ value).transpose(1, 2).reshape(batch, length, width))


case = Case(
    CausalBlock,
    inputs={"x": "float32[batch, t, 16]"},
    dims={"batch": (1, 4), "t": (1, 64)},
    example={"batch": 2, "t": 10},
)
