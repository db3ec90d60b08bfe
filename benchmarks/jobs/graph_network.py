"""A GraphSAGE network of torch_geometric, with random weights, exported as its tests do."""

import torch
from torch_geometric.nn import GraphSAGE

torch.manual_seed(0)
model = GraphSAGE(8, 16, num_layers=2, out_channels=4).eval()
edges = torch.tensor([[0, 1, 1, 2, 3, 4, 0], [1, 0, 2, 1, 4, 3, 4]])
torch.onnx.export(
    model, (torch.randn(5, 8), edges), "sage.onnx", dynamo=False, opset_version=18,
    input_names=["x", "edge_index"], output_names=["y"],
    dynamic_axes={"x": {0: "nodes"}, "edge_index": {1: "edges"}, "y": {0: "nodes"}},
)  # fmt: skip
