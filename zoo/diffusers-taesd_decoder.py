"""The decoder of the tiny autoencoder for Stable Diffusion, with random weights."""

import torch
from _weights import calibrated
from diffusers import AutoencoderTiny

model = calibrated(AutoencoderTiny().decoder, torch.randn(1, 4, 8, 8))
torch.onnx.export(
    model, (torch.randn(2, 4, 16, 16),), "model.onnx", dynamic_shapes=({0: "batch", 2: "height", 3: "width"},)
)
