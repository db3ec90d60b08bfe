"""Self-attention through `nn.MultiheadAttention`, with the sequence axis first."""

import torch

from everyshape import Case


class SelfAttention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = torch.nn.MultiheadAttention(embed_dim=8, num_heads=2)

    def forward(self, x):
        mixed, _ = self.attention(x, x, x, need_weights=False)
        return mixed


class SplitHeadsYourself(SelfAttention):
    """Keep the module's weights, and write out the projection and the split into heads."""

    def forward(self, x):
        length, batch, width = x.shape
        qkv = torch.nn.functional.linear(x, self.attention.in_proj_weight, self.attention.in_proj_bias)
        query, key, value = qkv.reshape(length, batch, 3, 2, 4).permute(2, 1, 3, 0, 4).unbind(0)
        mixed = (query @ key.transpose(2, 3) / 4**0.5).softmax(3) @ value
        return self.attention.out_proj(mixed.permute(2, 0, 1, 3).reshape(length, batch, width))


case = Case(
    SelfAttention,
    inputs={"x": "float32[t, batch, 8]"},
    dims={"batch": (1, 4), "t": (1, 24)},
    example={"batch": 2, "t": 6},
    workarounds=[SplitHeadsYourself],
    sources=["https://github.com/pytorch/pytorch/issues/120075"],
)
