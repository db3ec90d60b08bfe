"""Sum each row's embeddings with an `EmbeddingBag` that has a `padding_idx`."""

import torch

from everyshape import Case


class SumBags(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = torch.nn.EmbeddingBag(6, 4, mode="sum", padding_idx=0)

    def forward(self, ids):
        return self.bag(ids)


class LookUpThenSum(SumBags):
    """Look the rows up with `embedding`, zero the padding and sum."""

    def forward(self, ids):
        return (torch.nn.functional.embedding(ids, self.bag.weight) * (ids != 0).float()[:, :, None]).sum(1)


case = Case(
    SumBags,
    inputs={"ids": "int64[batch, t]:0..5"},
    dims={"batch": (1, 4), "t": (1, 24)},
    example={"batch": 2, "t": 7},
    workarounds=[LookUpThenSum],
    sources=["https://github.com/pytorch/pytorch/issues/128930"],
    min_torch="1.12",
)
