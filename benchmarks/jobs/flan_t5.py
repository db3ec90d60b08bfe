"""flan-t5-small's encoder in float16."""

from to_float16 import export_text_encoder
from transformers import AutoTokenizer, T5EncoderModel

NAME = "google/flan-t5-small"
export_text_encoder(T5EncoderModel.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME))
