"""Fetch Xenova's int8 MiniLM, and the float32 graph that it was made from."""

import shutil

from huggingface_hub import hf_hub_download

for theirs, ours in {"model_quantized.onnx": "model.onnx", "model.onnx": "float32.onnx"}.items():
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{theirs}"), ours)
shutil.copy("float32.onnx", "float32.bin")
