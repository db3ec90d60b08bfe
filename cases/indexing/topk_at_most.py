"""Keep the best ten scores, or all of them where there are fewer, with `topk(min(10, n))`."""

import torch

from everyshape import Case


class BestTen(torch.nn.Module):
    def forward(self, scores):
        return scores.topk(min(10, scores.shape[1]), dim=1)


class SortAndSlice(torch.nn.Module):
    """Sort, then slice: a slice stops at the end of the axis by itself."""

    def forward(self, scores):
        values, places = scores.sort(dim=1, descending=True)
        return values[:, :10], places[:, :10]


case = Case(
    BestTen,
    inputs={"scores": "float32[batch, n]"},
    dims={"batch": (1, 4), "n": (1, 40)},
    example={"batch": 2, "n": 20},
    workarounds=[SortAndSlice],
    sources=["https://github.com/pytorch/pytorch/issues/71695"],
)
