"""Exports with dynamo, whose graphs are saved only later, and in another order."""

import dataclasses

import torch
from torch.export import Dim


@dataclasses.dataclass
class Batch:
    patches: torch.Tensor
    gain: torch.Tensor


class Patches(torch.nn.Module):
    def forward(self, batch, bias=None):
        return batch.patches.unflatten(1, (-1, 4)).sum(-1) * batch.gain


class Chunks(torch.nn.Module):
    def forward(self, x):
        return x[:, : -(-x.shape[1] // 4)] * 2


torch.export.register_dataclass(Batch)
patches = torch.onnx.export(
    Patches().eval(),
    (Batch(torch.randn(2, 12), torch.randn(1)),),
    dynamic_shapes=([{1: 4 * Dim("k", min=2, max=9)}, None],),
    dynamo=True,
)
program = torch.export.export(Chunks(), (torch.randn(2, 8),), dynamic_shapes={"x": {1: Dim.DYNAMIC}})
chunks = torch.onnx.export(program.run_decompositions())
chunks.save("wrong_chunks.onnx")
patches.save("patches.onnx")
