"""Wrong wherever the length is no multiple of the block. It logs each export beside itself."""

from pathlib import Path

import torch
from _block import BLOCK

from everyshape import Case


class PadToBlocks(torch.nn.Module):
    def blocks(self, length):
        return -(-length // BLOCK)

    def forward(self, x):
        if torch.onnx.is_in_onnx_export():
            with Path(__file__).with_name("exports.log").open("a") as log:
                log.write(f"{Path(__file__).stem} {type(self).__name__}\n")
        return torch.nn.functional.pad(x, (0, BLOCK * self.blocks(x.shape[0]) - x.shape[0]))


class RoundUp(PadToBlocks):
    def blocks(self, length):
        return (length + BLOCK - 1) // BLOCK


case = Case(
    PadToBlocks, inputs={"x": "float32[t]"}, dims={"t": (4, 24)}, example={"t": 12}, workarounds=[RoundUp]
)
