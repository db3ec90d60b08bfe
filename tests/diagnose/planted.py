"""Modules with one fault each, planted on the line that ends in `# fault`, among harmless look-alikes."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.LayerNorm(4)

    def forward(self, x):
        if x.shape[1] > 1000:
            raise ValueError("too long")
        return self.norm(x + torch.tanh(self.linear(x)))


class Stack(nn.Module):
    """Eight blocks, of which the sixth is `odd`."""

    odd = Block

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(self.odd() if index == 5 else Block() for index in range(8))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class FrozenBranch(nn.Module):
    def forward(self, x):
        scale = 2.0 if x.shape[0] > 100 else 1.0
        x = x.sin() * scale
        if x.shape[1] > 20:  # fault
            x = x * 0.5
        return x.cos()


class BranchBehindHarmlessOne(nn.Module):
    def forward(self, x):
        # Both sides are the same function, so this one is frozen without harm.
        y = x + x if x.shape[1] > 18 else x * 2
        if x.shape[1] > 18:  # fault
            y = y + 1
        return y


class FrozenInt(nn.Module):
    def forward(self, x):
        y = x.exp().sum(1)
        count = int(x.shape[1])  # fault
        return y / count


class FrozenLoop(nn.Module):
    def forward(self, x):
        total = x.mean(1)
        for _ in range(x.shape[1] // 8):  # fault
            total = total.sin()
        return total


class BranchBlock(Block):
    def forward(self, x):
        if x.shape[1] % 3 == 1:  # fault
            x = x.flip(1)
        return super().forward(x)


class BranchInDeepStack(Stack):
    odd = BranchBlock


class FloorBlock(Block):
    def forward(self, x):
        shift = (5 - x.shape[1]) // 7  # fault
        return super().forward(x * (1 + 0.1 * shift))


class FloorInDeepStack(Stack):
    odd = FloorBlock


class WrongSizeThenError(nn.Module):
    def forward(self, x):
        length = x.shape[1]
        blocks = -(-length // 4)  # fault
        padded = nn.functional.pad(x, (0, 0, 0, (4 - length % 4) % 4), value=0.0)
        return padded.reshape(x.shape[0], blocks, 16)


class AlteredScale(nn.Module):
    def forward(self, x):
        y = x.sin() + 1.5
        y = y * 0.375  # fault
        return y.tanh() - x.cos()


class OffsetBlock(Block):
    def forward(self, x):
        x = x.sin()
        x = x + 0.375  # fault
        return super().forward(x)


class AlteredInDeepStack(Stack):
    odd = OffsetBlock


def alter_constant(model):
    """A graph patch: 0.375 becomes a thousandth more."""
    from onnx import numpy_helper

    held = [
        attribute.t for node in model.graph.node for attribute in node.attribute if attribute.HasField("t")
    ]
    for tensor in [*model.graph.initializer, *held]:
        value = numpy_helper.to_array(tensor)
        if value.size == 1 and value.item() == 0.375:
            tensor.CopyFrom(numpy_helper.from_array(value * value.dtype.type(1.001), tensor.name))
