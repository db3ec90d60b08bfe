"""A mel spectrogram, which has no weights."""

import torch
from torchaudio.transforms import MelSpectrogram

torch.manual_seed(0)
model = MelSpectrogram(16000, n_fft=400, hop_length=160, n_mels=80).eval()
torch.onnx.export(model, (torch.randn(2, 16000),), "model.onnx", dynamic_shapes=({0: "batch", 1: "samples"},))
