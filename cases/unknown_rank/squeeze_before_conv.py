"""An argument-less `squeeze()` feeds a `Conv1d`. No dynamic dim can be 1, but the graph does not say so."""

import torch

from everyshape import Case


class SqueezeAll(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Conv1d(4, 6, kernel_size=1)

    def forward(self, descriptors):
        return self.project(descriptors.squeeze())


class NameTheAxis(SqueezeAll):
    """Name the static axis to squeeze, so that the rank is known without the sizes."""

    def forward(self, descriptors):
        return self.project(descriptors.squeeze(1))


case = Case(
    SqueezeAll,
    inputs={"descriptors": "float32[batch, 1, 4, n]"},
    dims={"batch": (2, 4), "n": (2, 40)},
    example={"batch": 2, "n": 12},
    workarounds=[NameTheAxis],
    sources=["https://github.com/onnx/onnx-tensorflow/issues/1077"],
)
