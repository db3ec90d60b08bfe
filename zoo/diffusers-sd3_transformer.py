"""Stable Diffusion 3's transformer, narrow and with random weights."""

import torch
from diffusers import SD3Transformer2DModel

torch.manual_seed(0)
model = SD3Transformer2DModel(
    num_layers=2, attention_head_dim=16, num_attention_heads=2, joint_attention_dim=32, caption_projection_dim=32,
    pooled_projection_dim=32,
).eval()  # fmt: skip
axes = {0: "batch", 2: "height", 3: "width"}
torch.onnx.export(
    model, (torch.randn(2, 16, 32, 32), torch.randn(2, 77, 32), torch.randn(2, 32), torch.tensor([981.0, 981.0])),
    "model.onnx", dynamo=False, opset_version=17, input_names=["latents", "text", "pooled", "timestep"],
    output_names=["sample"],
    dynamic_axes={"latents": axes, "text": {0: "batch", 1: "tokens"}, "pooled": {0: "batch"}, "timestep": {0: "batch"}},
)  # fmt: skip
