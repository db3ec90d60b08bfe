"""LongT5's encoder with its real blocks of 128 and 16 tokens, two narrow layers and random weights."""

import torch
from text_export import LastHiddenState
from transformers import LongT5Config, LongT5EncoderModel

torch.manual_seed(0)
config = LongT5Config(
    vocab_size=1000, d_model=128, d_kv=32, d_ff=256, num_layers=2, num_heads=4,
    encoder_attention_type="transient-global",
)  # fmt: skip
LastHiddenState(LongT5EncoderModel(config)).export(torch.randint(1000, (2, 40)))
