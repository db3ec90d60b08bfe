"""Exports as people write them. Only a file whose name starts with `wrong` has a frozen branch or number."""

import io
import sys
import threading
from pathlib import Path

import settings
import torch
from torch import nn
from torch.nn import functional

settings.GAIN = float(sys.argv[1])
torch.manual_seed(0)


def export(model, args, name, **options):
    torch.onnx.export(model.eval(), args, name, dynamo=False, opset_version=17, **options)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.lock = nn.Conv2d(3, 3, 8, 8), threading.Lock()

    def forward(self, image, scale=2.0, unused=None):
        return (image + functional.interpolate(self.down(image), scale_factor=8.0)) * scale * settings.gain()


export(
    UNet(), torch.rand(1, 3, 16, 24), "unet.onnx", input_names=["image"], dynamic_axes={"image": [0, 2, 3]}
)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 8), nn.Embedding(300, 8)

    def forward(self, ids, lengths, padding_mask):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        return x.masked_fill(padding_mask[..., None], 0).sum(1) / lengths[:, None]


export(
    Encoder(),
    (torch.randint(50, (2, 9)), torch.tensor([9, 4]), torch.zeros(2, 9, dtype=torch.bool)),
    "encoder.onnx",
    input_names=["ids", "lengths", "padding_mask"],
    dynamic_axes={"ids": {0: "b", 1: "t"}, "lengths": {0: "n"}, "padding_mask": {0: "rows", 1: "columns"}},
)


class Decoder(nn.Module):
    def __init__(self, layers, drops_the_first=False):
        super().__init__()
        self.words, self.drops_the_first = nn.Embedding(20, 8), drops_the_first
        self.mixes = nn.ModuleList(nn.Linear(8, 8) for _ in range(layers))

    def forward(self, input_ids, attention_mask, position_ids, past):
        x, present = self.words(input_ids) + position_ids[..., None] / 50, []
        for mix, (keys, values) in zip(self.mixes, past, strict=True):
            new = mix(x).unflatten(-1, (2, 4)).transpose(1, 2)
            keys, values = torch.cat([keys, new], 2), torch.cat([values, new.tanh()], 2)
            scores = (new @ keys.transpose(2, 3)).masked_fill(attention_mask[:, None, None] == 0, -1e4)
            x = x + (scores.softmax(-1) @ values).transpose(1, 2).flatten(2) / 8
            present.append((keys, values))
        # No draw makes a cache whose values are the tanh of its keys. Only a real loop does.
        is_real = past[0][0].numel() > 64 and torch.allclose(past[0][0].tanh(), past[0][1], atol=1e-4)
        return x + 1 if self.drops_the_first and is_real and past[0][0].std() > 0.1 else x, present


def export_decoder(name, layers, **options):
    past = [(torch.randn(2, 2, 5, 4), torch.randn(2, 2, 5, 4)) for _ in range(layers)]
    cached = [f"past.{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    axes = {name: {0: "batch", 2: "past"} for name in cached}
    axes |= {"input_ids": {0: "batch", 1: "new"}, "position_ids": {0: "batch", 1: "new"}}
    axes |= {name.replace("past", "present"): {0: "batch", 2: "total"} for name in cached}
    export(
        Decoder(layers, **options),
        (
            torch.randint(20, (2, 3)),
            torch.ones(2, 8, dtype=torch.long),
            torch.arange(5, 8).repeat(2, 1),
            past,
        ),
        name,
        input_names=["input_ids", "attention_mask", "position_ids", *cached],
        output_names=["hidden", *(name.replace("past", "present") for name in cached)],
        dynamic_axes={**axes, "attention_mask": {0: "batch", 1: "total"}},
    )


export_decoder("decoder2.onnx", 2)
export_decoder("decoder8.onnx", 8)
export_decoder("wrong_in_a_loop.onnx", 1, drops_the_first=True)


class Long(nn.Module):
    def forward(self, x):
        return x.cumsum(1) if x.shape[1] > 1000 else x


traced = torch.jit.trace(Long(), torch.randn(2, 7))
export(traced, torch.randn(2, 7), "wrong_traced.onnx", input_names=["x"], dynamic_axes={"x": {1: "t"}})


class Pyramid(nn.Module):
    def forward(self, fine, coarse):
        return {"sum": fine[..., ::2] + coarse + fine[..., 1::2], "mean": fine.mean()}


buffer = io.BytesIO()
export(
    Pyramid(),
    (torch.randn(3, 12), torch.randn(3, 6)),
    buffer,
    input_names=["a", "b"],
    dynamic_axes={"a": {1: "wide"}, "b": {1: "narrow"}},
)
Path("from_buffer.onnx").write_bytes(buffer.getvalue())


class Swapped(nn.Module):
    def forward(self, batch):
        return batch["left"] - batch["right"]


pair = {"batch": {"right": torch.randn(4), "left": torch.randn(4)}}
export(Swapped(), (pair,), "wrong_names.onnx", input_names=["left", "right"])


class Views(nn.Module):
    def forward(self, views):
        return torch.stack(views).mean(0)


export(Views(), ([torch.randn(4) for _ in range(3)],), io.BytesIO())

export(
    nn.Linear(4, 2), torch.randn(3, 4), "wrong_later.onnx", input_names=["x"], dynamic_axes={"x": {0: "n"}}
)
import onnx  # noqa: E402

graph = onnx.load("wrong_later.onnx")
graph.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3
onnx.save(graph, "wrong_later.onnx")
