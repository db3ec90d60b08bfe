"""A GRU that takes its state as an input and returns the new one, for audio that arrives in chunks of any
length.
"""

import torch

from everyshape import Case, Workaround


class StreamingGru(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = torch.nn.GRU(4, 5)

    def forward(self, x, state):
        return self.gru(x, state)


def free_time_axis(model):
    """Make the Reshape after each GRU copy its input's length, and drop the recorded output sizes."""
    import onnx

    graph = model.graph
    from_gru = {node.output[0] for node in graph.node if node.op_type == "GRU"}
    for node in graph.node:
        if node.op_type == "Transpose" and node.input[0] in from_gru:
            from_gru.add(node.output[0])
        elif node.op_type == "Reshape" and node.input[0] in from_gru:
            node.input[1] = node.output[0] + "_shape"
            graph.initializer.append(
                onnx.helper.make_tensor(node.input[1], onnx.TensorProto.INT64, [3], [0, 0, -1])
            )
            node.ClearField("attribute")  # without `allowzero`, a 0 copies the input's size
    graph.ClearField("value_info")
    for output in graph.output:
        for axis in output.type.tensor_type.shape.dim:
            axis.ClearField("dim_value")


case = Case(
    StreamingGru,
    inputs={"x": "float32[t, batch, 4]", "state": "float32[1, batch, 5]"},
    dims={"batch": (1, 4), "t": (1, 24)},
    example={"batch": 2, "t": 6},
    workarounds=[Workaround("free_time_axis", patch=free_time_axis)],
)
