"""A case that uses every field of `Case` and `Workaround`."""

import torch

from everyshape import Case, Workaround


class Mean(torch.nn.Module):
    def count(self, x):
        return len(x)

    def forward(self, x, mask, scale):
        return {"mean": x * scale[0] / self.count(x), "debug": x.sum() / len(x)}


class ByShape(Mean):
    def count(self, x):
        return x.shape[0]


def positive(inputs, sizes):
    return {"x": inputs["x"].abs() + sizes["n"]}


def unchanged(model):
    return model


case = Case(
    Mean,
    inputs={"x": "float32[n, t]:0..1", "mask": "mask[n, t]"},
    dims={"n": (1, 5), "t": "1..4"},
    where=["t <= n + 1"],
    example={"n": 3},
    workarounds=[ByShape, Workaround("patched", module=ByShape, example={"n": 4}, patch=unchanged)],
    sources=["https://github.com/pytorch/pytorch/pull/55151"],
    min_torch="1.12",
    requires=["numpy"],
    no_workaround="There is one.",
    make_inputs=positive,
    constants={"scale": [2.0, 3.0]},
    ignore=["debug"],
    ignore_padding={"mean": "mask"},
)
