r"""distilgpt2 with its DynamicCache as one tensor. Needs `pip install transformers`.

everyshape check examples/distilgpt2.py:build --shapes 30 --dim batch=1..3,past=0..16,new=1..8 \
    --input 'input_ids=int64[batch,new]:0..50256' --input 'attention_mask=mask[batch,past+new]' \
    --input 'cache=float32[batch,past,6,2,12,64]' --ignore-padding logits=attention_mask,present=attention_mask

The cache's axes are batch, position, layer, key or value, head and feature. It starts like the mask, so
that its padded positions can be left out: nothing attends to them.
"""

import torch
from transformers import AutoModelForCausalLM, DynamicCache


class CacheAsTensor(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, cache):
        past, layers = DynamicCache(), cache.permute(2, 3, 0, 4, 1, 5)
        for index in range(self.model.config.num_hidden_layers):
            past.update(layers[index, 0], layers[index, 1], index)
        output = self.model(input_ids, attention_mask=attention_mask, past_key_values=past, use_cache=True)
        present = [torch.stack([layer.keys, layer.values]) for layer in output.past_key_values.layers]
        return {"logits": output.logits, "present": torch.stack(present).permute(2, 4, 0, 1, 3, 5)}


def build():
    return CacheAsTensor(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"))
