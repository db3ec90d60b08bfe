r"""A decoder that keeps its past in a cache object, and the wrapper that lets it be exported.

everyshape check examples/kv_cache.py:build --dim batch=1..3,past=0..9,new=1..5 \
    --input 'tokens=int64[batch,new]:0..99' --input 'attention_mask=mask[batch,past+new]' \
    --input 'keys=float32[batch,past,16]' --input 'values=float32[batch,past,16]' \
    --ignore-padding logits=attention_mask

A graph holds only tensors. So the wrapper makes the cache from tensors, and takes it apart again.
"""

import torch


class Cache:
    def __init__(self, keys, values):
        self.keys, self.values = keys, values

    def update(self, keys, values):
        self.keys, self.values = torch.cat([self.keys, keys], 1), torch.cat([self.values, values], 1)
        return self.keys, self.values


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(100, 16)
        self.project = torch.nn.Linear(16, 48)
        self.head = torch.nn.Linear(16, 100)

    def forward(self, tokens, attention_mask, cache):
        past = cache.keys.shape[1]
        queries, keys, values = self.project(self.embed(tokens)).split(16, -1)
        keys, values = cache.update(keys, values)
        positions = torch.arange(tokens.shape[1]) + past
        visible = (torch.arange(keys.shape[1]) <= positions[:, None]) & (attention_mask[:, None] != 0)
        scores = (queries @ keys.transpose(1, 2) / 4).masked_fill(~visible, -1e9)
        return self.head(scores.softmax(-1) @ values), cache


class CacheAsTensors(torch.nn.Module):
    def __init__(self, decoder):
        super().__init__()
        self.decoder = decoder

    def forward(self, tokens, attention_mask, keys, values):
        logits, cache = self.decoder(tokens, attention_mask, Cache(keys, values))
        return {"logits": logits, "new_keys": cache.keys, "new_values": cache.values}


def build():
    return CacheAsTensors(Decoder())
