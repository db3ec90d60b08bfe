"""Stable Diffusion's conditional UNet, narrow and with random weights."""

import torch
from diffusers import UNet2DConditionModel

torch.manual_seed(0)
model = UNet2DConditionModel(
    sample_size=32, block_out_channels=(32, 64), layers_per_block=1, cross_attention_dim=32,
    down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"), up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
).eval()  # fmt: skip
torch.onnx.export(
    model, (torch.randn(2, 4, 32, 32), torch.tensor([981.0, 981.0]), torch.randn(2, 77, 32)), "model.onnx",
    dynamo=False, opset_version=17,
    input_names=["sample", "timestep", "encoder_hidden_states"], output_names=["out_sample"],
    dynamic_axes={
        "sample": {0: "batch", 1: "channels", 2: "height", 3: "width"},
        "timestep": {0: "batch"},
        "encoder_hidden_states": {0: "batch", 1: "sequence"},
    },
)  # fmt: skip
