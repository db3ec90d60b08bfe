"""The decoder of Stable Diffusion's VAE, narrow and with random weights."""

import torch
from diffusers import AutoencoderKL

torch.manual_seed(0)
model = AutoencoderKL(
    down_block_types=("DownEncoderBlock2D",) * 4, up_block_types=("UpDecoderBlock2D",) * 4,
    block_out_channels=(16, 16, 32, 32), norm_num_groups=8,
).eval()  # fmt: skip
model.forward = model.decode
axes = {0: "batch", 2: "height", 3: "width"}
torch.onnx.export(
    model, (torch.randn(1, 4, 16, 16), False), "model.onnx", dynamo=False, opset_version=17,
    input_names=["latent_sample", "return_dict"], output_names=["sample"], dynamic_axes={"latent_sample": axes},
)  # fmt: skip
