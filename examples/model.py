"""Cut a sequence into chunks of four steps. Both exporters accept this, and both get it wrong.

everyshape check examples/model.py:Chunk --input 'x=float32[batch,t,8]' --dim batch=1..4,t=1..40
"""

import torch


class Chunk(torch.nn.Module):
    def forward(self, x):
        batch, steps, width = x.shape
        chunks = -(-steps // 4)  # Rounds up in Python. ONNX's integer division rounds toward zero.
        x = torch.nn.functional.pad(x, (0, 0, 0, 4 * chunks - steps))
        return x.reshape(batch, chunks, 4, width).sum(2)


class FixedChunk(torch.nn.Module):
    def forward(self, x):
        batch, steps, width = x.shape
        chunks = (steps + 3) // 4
        x = torch.nn.functional.pad(x, (0, 0, 0, 4 * chunks - steps))
        return x.reshape(batch, chunks, 4, width).sum(2)
