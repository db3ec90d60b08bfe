"""A `nn.TransformerEncoder` of one `nn.TransformerEncoderLayer`, with the sequence axis first."""

import torch

from everyshape import Case


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layer = torch.nn.TransformerEncoderLayer(d_model=8, nhead=2, dim_feedforward=16)
        self.encoder = torch.nn.TransformerEncoder(layer, num_layers=1)

    def forward(self, x):
        return self.encoder(x)


class WriteOutTheLayers(Encoder):
    """Keep the layers' weights, and write out their attention, whose module freezes the length."""

    def forward(self, x):
        length, batch, width = x.shape
        for layer in self.encoder.layers:
            attention = layer.self_attn
            qkv = torch.nn.functional.linear(x, attention.in_proj_weight, attention.in_proj_bias)
            heads = qkv.reshape(length, batch, 3, attention.num_heads, attention.head_dim)
            query, key, value = heads.permute(2, 1, 3, 0, 4).unbind(0)
            mixed = (query @ key.transpose(2, 3) / attention.head_dim**0.5).softmax(3) @ value
            x = layer.norm1(x + attention.out_proj(mixed.permute(2, 0, 1, 3).reshape(length, batch, width)))
            x = layer.norm2(x + layer.linear2(layer.activation(layer.linear1(x))))
        return x


case = Case(
    Encoder,
    inputs={"x": "float32[t, batch, 8]"},
    dims={"batch": (1, 4), "t": (1, 24)},
    example={"batch": 2, "t": 6},
    workarounds=[WriteOutTheLayers],
)
