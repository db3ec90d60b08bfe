"""A graph that loops for ever at one size."""

import torch

from everyshape import Case, Workaround

ENDLESS_AT_FIVE = """
<ir_version: 8, opset_import: ["" : 17]>
double (float[n] x) => (float[n] y) <int64 five = {5}> {
    size = Size(x)
    endless = Equal(size, five)
    doubled = Add(x, x)
    y = Loop("", endless, doubled) <body = again (int64 step, bool go, float[n] v) => (bool on, float[n] w) {
        on = Identity(go)
        w = Identity(v)
    }>
}
"""


class Double(torch.nn.Module):
    def forward(self, x):
        return x * 2


def endless_at_five(model):
    import onnx.parser

    return onnx.parser.parse_model(ENDLESS_AT_FIVE)


case = Case(
    Double,
    inputs={"x": "float32[n]"},
    dims={"n": (1, 8)},
    example={"n": 5},
    workarounds=[Workaround("endless", patch=endless_at_five), Workaround("next_graph", example={"n": 3})],
)
