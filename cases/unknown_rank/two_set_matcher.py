"""A small SuperGlue-style matcher: two keypoint sets of independent sizes attend to each other and
are paired."""

import torch

from everyshape import Case


class Matcher(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = torch.nn.Conv1d(2, 8, 1)
        self.update = torch.nn.Conv1d(16, 8, 1)

    def forward(self, first, second):
        first, second = self.embed(first), self.embed(second)
        scores = self.attend(first, second).transpose(1, 2) @ self.attend(second, first)
        for _ in range(2):
            scores = scores - scores.logsumexp(2, keepdim=True)
            scores = scores - scores.logsumexp(1, keepdim=True)
        return scores.exp()

    def embed(self, keypoints):
        return self.encode(keypoints.transpose(2, 3).squeeze()).relu()

    def attend(self, own, other):
        weights = (own.transpose(1, 2) @ other).softmax(2)
        return own + self.update(torch.cat([own, other @ weights.transpose(1, 2)], 1))


class NameTheAxis(Matcher):
    """Name the static axis to squeeze, so that the rank is known without the sizes."""

    def embed(self, keypoints):
        return self.encode(keypoints.transpose(2, 3).squeeze(1)).relu()


case = Case(
    Matcher,
    inputs={"first": "float32[2, 1, n, 2]", "second": "float32[2, 1, m, 2]"},
    dims={"n": (2, 20), "m": (2, 20)},
    example={"n": 7, "m": 5},
    workarounds=[NameTheAxis],
    sources=["https://github.com/onnx/onnx-tensorflow/issues/1077"],
)
