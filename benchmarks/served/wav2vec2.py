"""wav2vec2-base-960h with its trained weights."""

import torch
from transformers import Wav2Vec2ForCTC

torch.manual_seed(0)
torch.onnx.export(
    Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval(), (torch.randn(1, 16000),), "wav2vec2.onnx",
    dynamo=False, opset_version=17, input_names=["input_values"], output_names=["logits"],
    dynamic_axes={"input_values": {0: "batch", 1: "samples"}, "logits": {0: "batch", 1: "frames"}},
)  # fmt: skip
