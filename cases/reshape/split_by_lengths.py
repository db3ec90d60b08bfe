"""`split` a flat list of rows into two groups whose sizes come from a tensor through `tolist()`."""

import torch

from everyshape import Case


class SplitGroups(torch.nn.Module):
    def forward(self, x, first):
        lengths = torch.stack([first, x.shape[0] - first]).tolist()
        head, tail = x.split(lengths)
        return head.sum(0) - tail.sum(0)


class MaskGroups(torch.nn.Module):
    """Keep the lengths in tensors, and select each group's rows with a mask."""

    def forward(self, x, first):
        in_head = (torch.arange(x.shape[0]) < first).float()[:, None]
        return (x * in_head).sum(0) - (x * (1 - in_head)).sum(0)


case = Case(
    SplitGroups,
    inputs={"x": "float32[n, 4]", "first": "int64[]:1..n-1"},
    dims={"n": (2, 40)},
    example={"n": 12},
    workarounds=[MaskGroups],
    sources=["https://github.com/pytorch/pytorch/issues/65682"],
)
