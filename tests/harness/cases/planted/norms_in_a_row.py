"""A right export in which each norm of a constant channel multiplies the rounding of the one before."""

from torch import nn

from everyshape import Case


def build():
    blocks = ((nn.Conv2d(4, 4, 1), nn.InstanceNorm2d(4, affine=True), nn.LeakyReLU()) for _ in range(4))
    return nn.Sequential(*(layer for block in blocks for layer in block))


case = Case(build, inputs={"x": "float32[1, 4, h, w]"}, dims={"h": (2, 6), "w": (2, 6)})
