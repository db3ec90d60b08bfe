"""A U-Net step: halve the image, resize it back to the input's size and join the two."""

import torch

from everyshape import Case


class DownAndUp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.down = torch.nn.Conv2d(3, 4, 3, stride=2, padding=1)

    def forward(self, x):
        up = torch.nn.functional.interpolate(
            self.down(x), size=x.shape[2:], mode="bilinear", align_corners=True
        )
        return torch.cat([x, up], 1)


case = Case(
    DownAndUp,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 2), "h": (1, 14), "w": (1, 14)},
    example={"batch": 2, "h": 8, "w": 6},
)
