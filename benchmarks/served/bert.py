"""bert-base-uncased with its trained weights."""

import torch
from transformers import AutoModel, AutoTokenizer

name = "google-bert/bert-base-uncased"
texts = ["A graph is exported once.", "Many inputs then go through it, and through the model."]
inputs = dict(AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt"))
torch.onnx.export(
    AutoModel.from_pretrained(name).eval(), (), "bert.onnx", kwargs=inputs, dynamo=True,
    dynamic_shapes={key: {0: "batch", 1: "tokens"} for key in inputs},
)  # fmt: skip
