"""Llama with dynamic rope past 2,048 tokens, two narrow layers and random weights."""

import torch
from text_export import LastHiddenState
from transformers import LlamaConfig, LlamaModel

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=1000, hidden_size=128, intermediate_size=256, num_hidden_layers=2, num_attention_heads=2,
    max_position_embeddings=2048, rope_scaling={"rope_type": "dynamic", "factor": 2.0}, use_cache=False,
    initializer_range=0.1,
)  # fmt: skip
LastHiddenState(LlamaModel(config)).export(torch.randint(1000, (2, 40)))
