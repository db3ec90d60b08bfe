"""A dilated convolution that keeps its input's length with `padding="same"`."""

import torch

from everyshape import Case, Workaround


class SameDilated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv1d(3, 2, kernel_size=3, dilation=2, padding="same")

    def forward(self, x):
        return self.conv(x)


class PaddingAsNumber(torch.nn.Module):
    """Give the padding as a number: `dilation * (kernel_size - 1) // 2`."""

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv1d(3, 2, kernel_size=3, dilation=2, padding=2)

    def forward(self, x):
        return self.conv(x)


def spell_out_pads(model):
    """In a file that is already exported, replace `auto_pad` with `pads` on each Conv of stride 1."""
    import onnx

    for node in model.graph.node:
        given = {attribute.name: attribute for attribute in node.attribute}
        same = node.op_type == "Conv" and "auto_pad" in given and given["auto_pad"].s == b"SAME_UPPER"
        if same and set(given["strides"].ints) == {1}:
            kernel = next(w.dims[2:] for w in model.graph.initializer if w.name == node.input[1])
            totals = [given["dilations"].ints[axis] * (size - 1) for axis, size in enumerate(kernel)]
            pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
            given["auto_pad"].CopyFrom(onnx.helper.make_attribute("pads", pads))


case = Case(
    SameDilated,
    inputs={"x": "float32[batch, 3, t]"},
    dims={"batch": (1, 4), "t": (1, 40)},
    example={"batch": 2, "t": 12},
    workarounds=[PaddingAsNumber, Workaround("spell_out_pads", patch=spell_out_pads)],
    sources=[
        "https://github.com/microsoft/onnxruntime/issues/20582",
        "https://github.com/microsoft/onnxscript/pull/3037",
    ],
    min_torch="1.12",
)
