"""`InstanceNorm1d` with `track_running_stats=True`, over a batch of any size."""

import torch

from everyshape import Case


class TrackedInstanceNorm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.InstanceNorm1d(3, affine=True, track_running_stats=True)
        self.norm.running_mean.copy_(torch.tensor([0.4, -1.1, 0.7]))
        self.norm.running_var.copy_(torch.tensor([0.6, 1.3, 1.9]))

    def forward(self, x):
        return self.norm(x)


class AsBatchNorm(TrackedInstanceNorm):
    """Call `batch_norm` with the same statistics: in eval mode the two are the same."""

    def forward(self, x):
        norm = self.norm
        return torch.nn.functional.batch_norm(
            x, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps
        )


case = Case(
    TrackedInstanceNorm,
    inputs={"x": "float32[batch, 3, t]"},
    dims={"batch": (1, 4), "t": (2, 40)},
    example={"batch": 2, "t": 12},
    workarounds=[AsBatchNorm],
    sources=["https://github.com/pytorch/pytorch/issues/128501"],
)
