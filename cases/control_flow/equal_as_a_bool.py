"""Ask whether two frames are the same with `torch.equal`, which gives a Python bool and no tensor."""

import torch

from everyshape import Case


class SameFrame(torch.nn.Module):
    def forward(self, frame, previous):
        return frame + float(torch.equal(frame, previous))


class CompareElements(torch.nn.Module):
    """Compare with `==` and reduce, so that the answer stays a tensor."""

    def forward(self, frame, previous):
        return frame + ((frame != previous).sum() == 0).float()


case = Case(
    SameFrame,
    inputs={"frame": "float32[n]", "previous": "float32[n]"},
    dims={"n": (1, 12)},
    example={"n": 5},
    workarounds=[CompareElements],
)
