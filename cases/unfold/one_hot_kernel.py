"""Take sliding windows with a grouped convolution, whose identity kernel is repeated `x.shape[1]` times."""

import torch

from everyshape import Case


class KernelInForward(torch.nn.Module):
    def forward(self, x):
        kernel = torch.eye(3).unsqueeze(1).repeat(x.shape[1], 1, 1)
        return torch.nn.functional.conv1d(x, kernel, groups=4)


class KernelInInit(torch.nn.Module):
    """Build the kernel once in `__init__`, where its shape is a constant."""

    def __init__(self):
        super().__init__()
        self.kernel = torch.eye(3).unsqueeze(1).repeat(4, 1, 1)

    def forward(self, x):
        return torch.nn.functional.conv1d(x, self.kernel, groups=4)


case = Case(
    KernelInForward,
    inputs={"x": "float32[batch, 4, frames]"},
    dims={"batch": (1, 4), "frames": (3, 60)},
    example={"batch": 2, "frames": 12},
    workarounds=[KernelInInit],
    sources=["https://github.com/f-dangel/unfoldNd/issues/36"],
)
