"""Resize any image to 8x8 with `antialias=True`, as image preprocessing does."""

import torch

from everyshape import Case


class Thumbnail(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.interpolate(
            x, size=(8, 8), mode="bilinear", align_corners=False, antialias=True
        )


class FilterMatrices(torch.nn.Module):
    """Multiply by one triangle-filter matrix per axis, built from `arange`."""

    def forward(self, x):
        return self.weights(x.shape[2], 8) @ x @ self.weights(x.shape[3], 8).t()

    def weights(self, size, new_size):
        pixels = torch.arange(size).float() + 0.5
        step = (pixels[-1] + 0.5) / new_size
        centres = (torch.arange(new_size).float() + 0.5) * step
        triangle = (1 - (pixels - centres[:, None]).abs() / step.clamp(min=1.0)).relu()
        return triangle / triangle.sum(1, keepdim=True)


case = Case(
    Thumbnail,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 3), "h": (4, 40), "w": (4, 40)},
    example={"batch": 2, "h": 16, "w": 12},
    workarounds=[FilterMatrices],
    sources=["https://github.com/pytorch/pytorch/issues/183546"],
    min_torch="1.12",
)
