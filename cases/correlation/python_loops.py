"""Correlate channel by channel, with Python loops over the window positions in place of `conv2d`."""

import torch

from everyshape import Case, workarounds


class LoopOverWindows(torch.nn.Module):
    def forward(self, template, search):
        channels, kh, kw = template.shape
        rows, columns = search.shape[1] - kh + 1, search.shape[2] - kw + 1
        scores = [
            (search[channel, row : row + kh, column : column + kw] * template[channel]).sum()
            for channel in range(channels)
            for row in range(rows)
            for column in range(columns)
        ]
        return torch.stack(scores).reshape(channels, -1)


class GatherWindows(torch.nn.Module):
    """Take all windows at once with `workarounds.sliding_windows`, so that no loop is unrolled."""

    def forward(self, template, search):
        windows = workarounds.sliding_windows(search, 1, template.shape[1], 1)
        windows = workarounds.sliding_windows(windows, 2, template.shape[2], 1)
        return (windows * template[:, None, None]).sum((3, 4)).reshape(2, -1)


case = Case(
    LoopOverWindows,
    inputs={"template": "float32[2, kh, kw]", "search": "float32[2, h, w]"},
    dims={"kh": (1, 3), "kw": (1, 4), "h": (1, 7), "w": (1, 6)},
    where=["kh <= h", "kw <= w"],
    example={"kh": 2, "kw": 4, "h": 3, "w": 5},
    workarounds=[GatherWindows],
)
