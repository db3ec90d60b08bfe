"""An export script as people write it. It runs without an error, and its graph is right at the shape that it tried.

everyshape check examples/export.py
"""

import torch
from model import Chunk

x = torch.randn(2, 8, 16)
torch.onnx.export(Chunk().eval(), (x,), "chunk.onnx", dynamic_shapes={"x": {0: "batch", 1: "t"}})
