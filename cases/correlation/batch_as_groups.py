"""Give each sample its own 3x3 template by folding the batch into the `groups` of one convolution."""

import torch

from everyshape import Case, workarounds


class BatchAsGroups(torch.nn.Module):
    def forward(self, template, search):
        batch, channels, height, width = search.shape
        stacked = search.reshape(1, batch * channels, height, width)
        scores = torch.nn.functional.conv2d(stacked, template, groups=batch)
        return scores.reshape(batch, height - 2, width - 2)


class UnfoldAndMultiply(torch.nn.Module):
    """`groups` is a constant in ONNX: unfold the windows and use a batched matrix product."""

    def forward(self, template, search):
        batch, channels, height, width = search.shape
        scores = template.reshape(batch, 1, channels * 9) @ workarounds.unfold(search, 3)
        return scores.reshape(batch, height - 2, width - 2)


case = Case(
    BatchAsGroups,
    inputs={"template": "float32[batch, 4, 3, 3]", "search": "float32[batch, 4, h, w]"},
    dims={"batch": (1, 4), "h": (3, 12), "w": (3, 12)},
    example={"batch": 2, "h": 9, "w": 7},
    workarounds=[UnfoldAndMultiply],
)
