"""all-MiniLM-L6-v2 in float16. With `--planted`, one layer's activations are made too large for that."""

import sys

import torch
from to_float16 import export_text_encoder
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
model = AutoModel.from_pretrained(NAME, attn_implementation="eager")
if "--planted" in sys.argv:
    # The two factors cancel in float32, as where a checkpoint's values outgrow float16.
    attention = model.encoder.layer[3].attention
    with torch.no_grad():
        attention.self.value.weight *= 2**16
        attention.self.value.bias *= 2**16
        attention.output.dense.weight /= 2**16
export_text_encoder(model, AutoTokenizer.from_pretrained(NAME))
