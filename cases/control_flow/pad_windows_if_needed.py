"""Split an image into 4x4 windows as Swin does, with an `if` that pads only when the windows do not fit."""

import torch

from everyshape import Case


def window_means(x):
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // 4, 4, width // 4, 4, channels).mean((2, 4))


class PadIfNeeded(torch.nn.Module):
    def forward(self, x):
        below, right = [(4 - side % 4) % 4 for side in x.shape[1:3]]
        if below > 0 or right > 0:
            x = torch.nn.functional.pad(x, (0, 0, 0, right, 0, below))
        return window_means(x)


class AlwaysPad(torch.nn.Module):
    """Drop the `if`: always pad up to the next multiple, by zero if need be."""

    def forward(self, x):
        below, right = [(side + 3) // 4 * 4 - side for side in x.shape[1:3]]
        return window_means(torch.nn.functional.pad(x, (0, 0, 0, right, 0, below)))


case = Case(
    PadIfNeeded,
    inputs={"x": "float32[batch, h, w, 2]"},
    dims={"batch": (1, 3), "h": (4, 24), "w": (4, 24)},
    example={"batch": 2, "h": 8, "w": 12},
    workarounds=[AlwaysPad],
    sources=["https://github.com/ailia-ai/ailia-models/issues/1493"],
)
