"""Sum messages into graph nodes with `index_add`, where several messages may go to one node."""

import torch

from everyshape import Case


class SumMessages(torch.nn.Module):
    def forward(self, messages, targets):
        return torch.zeros(6, 4).index_add(0, targets, messages)


class ScatterAdd(torch.nn.Module):
    """Use `scatter_add`, with the index expanded to the messages' shape."""

    def forward(self, messages, targets):
        return torch.zeros(6, 4).scatter_add(0, targets[:, None].expand_as(messages), messages)


case = Case(
    SumMessages,
    inputs={"messages": "float32[n, 4]", "targets": "int64[n]:0..5"},
    dims={"n": (1, 40)},
    example={"n": 5},
    workarounds=[ScatterAdd],
    sources=["https://github.com/pytorch/pytorch/issues/111159"],
)
