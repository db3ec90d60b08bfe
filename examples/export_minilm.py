"""Export all-MiniLM-L6-v2 as a sentence encoder. docs/tutorial.md takes it from here to a graph that is right."""

import torch
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class SentenceEncoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = AutoModel.from_pretrained(NAME)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        states = self.bert(input_ids, attention_mask).last_hidden_state
        weights = attention_mask.unsqueeze(-1)
        return (states * weights).sum(1) / weights.sum(1).clamp(min=1)


text = AutoTokenizer.from_pretrained(NAME)(
    ["One short sentence.", "And a longer one beside it."], padding=True, return_tensors="pt"
)
axes = {0: "batch", 1: "tokens"}
torch.onnx.export(
    SentenceEncoder().eval(),
    (text.input_ids, text.attention_mask),
    "minilm.onnx",
    output_names=["embedding"],
    dynamic_shapes={"input_ids": axes, "attention_mask": axes},
)
