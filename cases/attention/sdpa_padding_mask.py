"""`scaled_dot_product_attention` under a boolean padding mask, which may hide every token of a row."""

import torch

from everyshape import Case


class MaskedAttention(torch.nn.Module):
    def forward(self, x, mask):
        visible = mask[:, None, None, :] != 0
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, attn_mask=visible)


class ZeroHiddenRows(torch.nn.Module):
    """Multiply the result by whether its row has any visible token."""

    def forward(self, x, mask):
        visible = mask[:, None, None, :] != 0
        mixed = torch.nn.functional.scaled_dot_product_attention(x, x, x, attn_mask=visible)
        return mixed * visible.any(3, keepdim=True)


case = Case(
    MaskedAttention,
    inputs={"x": "float32[batch, 2, t, 4]", "mask": "mask[batch, t]"},
    dims={"batch": (1, 4), "t": (1, 24)},
    example={"batch": 3, "t": 6},
    workarounds=[ZeroHiddenRows],
    sources=["https://github.com/microsoft/onnxscript/pull/2479"],
    min_torch="2.0",
)
