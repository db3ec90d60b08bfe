"""A correct export, and variants of it that are wrong in small ways."""

import torch

from everyshape import Case, Workaround


class Affine(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)

    def forward(self, x):
        return self.linear(x) * 1.5


class SameMaths(Affine):
    def forward(self, x):
        return 1.5 * (x @ self.linear.weight.T) + 1.5 * self.linear.bias


class WrongPastTwenty(Affine):
    def forward(self, x):
        return self.linear(x) * 1.5 * (torch.arange(x.shape[0]) < 20).float().unsqueeze(1)


class WrongDtype(Affine):
    def forward(self, x):
        return (self.linear(x) * 1.5).double()


class ExtraOutput(Affine):
    def forward(self, x):
        return self.linear(x) * 1.5, x + 1


class OtherParameters(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.renamed = torch.nn.Linear(4, 3)

    def forward(self, x):
        return self.renamed(x) * 1.5


def alter_one_constant(model):
    from onnx import numpy_helper

    (scale,) = (node.attribute[0].t for node in model.graph.node if node.op_type == "Constant")
    scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) * 1.0001, scale.name))


def unknown_operator(model):
    model.graph.node[-1].op_type = "NoSuchOperator"


case = Case(
    Affine,
    inputs={"x": "float32[n, 4]"},
    dims={"n": (1, 30)},
    workarounds=[
        SameMaths,
        WrongPastTwenty,
        WrongDtype,
        ExtraOutput,
        OtherParameters,
        Workaround("altered_constant", patch=alter_one_constant),
        Workaround("unknown_operator", patch=unknown_operator),
    ],
)
