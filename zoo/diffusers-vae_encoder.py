"""The encoder of Stable Diffusion's VAE, which draws noise, narrow and with random weights."""

import torch
from diffusers import AutoencoderKL

torch.manual_seed(0)
model = AutoencoderKL(
    down_block_types=("DownEncoderBlock2D",) * 4, up_block_types=("UpDecoderBlock2D",) * 4,
    block_out_channels=(16, 16, 32, 32), norm_num_groups=8,
).eval()  # fmt: skip
model.forward = lambda sample: model.encode(sample).latent_dist.sample()
torch.onnx.export(
    model, (torch.randn(1, 3, 128, 128),), "model.onnx", dynamo=False, opset_version=17, input_names=["sample"],
    output_names=["latent"],
    dynamic_axes={"sample": {0: "batch", 2: "height", 3: "width"}, "latent": {0: "batch", 2: "rows", 3: "columns"}},
)  # fmt: skip
