"""Classify a text by the mean embedding of the tokens that are not padding."""

import torch

from everyshape import Case


class BagOfTokens(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(4, 8)
        self.head = torch.nn.Linear(8, 3)

    def forward(self, ids):
        is_token = (ids != 0).float()[:, :, None]
        total = (is_token * self.embedding(ids)).sum(1)
        return self.head(total / is_token.sum(1).clamp(min=1.0)).log_softmax(1)


case = Case(
    BagOfTokens,
    inputs={"ids": "int64[batch, t]:0..3"},
    dims={"batch": (1, 6), "t": (1, 48)},
    example={"batch": 2, "t": 7},
)
