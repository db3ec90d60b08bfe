"""Take the maximum over each bag of an `EmbeddingBag`. The last bag may be empty, and is then zero."""

import torch

from everyshape import Case


class MaxOfBags(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = torch.nn.EmbeddingBag(6, 4, mode="max")
        self.register_buffer("offsets", torch.tensor([0, 3]))

    def forward(self, ids):
        return self.bag(ids, self.offsets)


class LookUpThenMax(MaxOfBags):
    """Look the rows up with `embedding`, mask those of other bags, and zero the empty bags."""

    def forward(self, ids):
        rows = torch.nn.functional.embedding(ids, self.bag.weight)
        bag_of = (torch.arange(ids.shape[0])[:, None] >= self.offsets).sum(1) - 1
        is_outside = (bag_of != torch.arange(2)[:, None])[:, :, None]
        largest = rows.expand(2, -1, -1).masked_fill(is_outside, -1e30).max(1)[0]
        return largest.masked_fill(largest == -1e30, 0.0)


case = Case(
    MaxOfBags,
    inputs={"ids": "int64[n]:0..5"},
    dims={"n": (3, 12)},
    example={"n": 5},
    workarounds=[LookUpThenMax],
)
