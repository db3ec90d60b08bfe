"""Choose the position frequency with a Python `if` on the length, as long-context rotary embeddings do."""

import torch

from everyshape import Case


class SwitchFrequency(torch.nn.Module):
    def forward(self, x):
        length = x.shape[1]
        frequency = 0.05 if length > 56 else 0.2
        return x * (torch.arange(length).float() * frequency).cos().unsqueeze(1)


class ChooseWithWhere(torch.nn.Module):
    """Compare inside the graph, and choose with `torch.where`."""

    def forward(self, x):
        steps = torch.arange(x.shape[1]).float()
        angles = torch.where(steps[-1] + 1 > 56, steps * 0.05, steps * 0.2)
        return x * angles.cos().unsqueeze(1)


case = Case(
    SwitchFrequency,
    inputs={"x": "float32[batch, t, 4]"},
    dims={"batch": (1, 4), "t": (1, 64)},
    example={"batch": 2, "t": 12},
    workarounds=[ChooseWithWhere],
    sources=["https://github.com/huggingface/optimum-intel/pull/913"],
)
