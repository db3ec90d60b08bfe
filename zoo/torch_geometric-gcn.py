"""GCN, a graph network, with random weights."""

import torch
from torch_geometric import safe_onnx_export
from torch_geometric.nn import GCN

torch.manual_seed(0)
edges = torch.tensor([[0, 1, 1, 2, 3, 4, 0], [1, 0, 2, 1, 4, 3, 4]])
safe_onnx_export(
    GCN(8, 16, num_layers=2, out_channels=4).eval(), (torch.randn(5, 8), edges), "model.onnx",
    dynamo=False, opset_version=18, input_names=["x", "edge_index"], output_names=["y"],
    dynamic_axes={"x": {0: "nodes"}, "edge_index": {1: "edges"}, "y": {0: "nodes"}},
)  # fmt: skip
