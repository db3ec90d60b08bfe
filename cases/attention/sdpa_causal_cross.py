"""`scaled_dot_product_attention` with `is_causal=True`, where queries and keys differ in number."""

import torch

from everyshape import Case


class CausalCross(torch.nn.Module):
    def forward(self, query, memory):
        return torch.nn.functional.scaled_dot_product_attention(query, memory, memory, is_causal=True)


case = Case(
    CausalCross,
    inputs={"query": "float32[batch, 2, n, 4]", "memory": "float32[batch, 2, m, 4]"},
    dims={"batch": (1, 3), "n": (1, 10), "m": (1, 12)},
    example={"batch": 3, "n": 5, "m": 7},
    min_torch="2.0",
)
