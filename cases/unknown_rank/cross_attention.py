"""Two-head attention from one set of keypoints to another of a different size, with 1x1 `Conv1d`
projections."""

import torch

from everyshape import Case


class CrossAttention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.merge = (torch.nn.Conv1d(8, 8, 1) for _ in range(4))

    def forward(self, first, second):
        batch = first.shape[0]
        query = self.query(first).reshape(batch, 2, 4, -1)
        key = self.key(second).reshape(batch, 2, 4, -1)
        value = self.value(second).reshape(batch, 2, 4, -1)
        weights = (query.transpose(2, 3) @ key / 2).softmax(3)
        return self.merge((value @ weights.transpose(2, 3)).reshape(batch, 8, -1))


case = Case(
    CrossAttention,
    inputs={"first": "float32[batch, 8, n]", "second": "float32[batch, 8, m]"},
    dims={"batch": (1, 2), "n": (1, 14), "m": (1, 14)},
    example={"batch": 2, "n": 7, "m": 5},
    sources=["https://github.com/onnx/onnx-tensorflow/issues/1077"],
)
