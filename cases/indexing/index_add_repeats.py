"""Sum messages into graph nodes with `index_add`, where several messages may go to one node."""

import torch

from everyshape import Case


class SumMessages(torch.nn.Module):
    def forward(self, messages, targets):
        return torch.zeros(6, 4).index_add(0, targets, messages)


class ScatterAdd(torch.nn.Module):
    """Use `scatter_add`, with the index expanded to the messages' shape. It needs opset 16."""

    def forward(self, messages, targets):
        return torch.zeros(6, 4).scatter_add(0, targets[:, None].expand_as(messages), messages)


class MembershipMatrix(torch.nn.Module):
    """Multiply by a matrix that marks each node's messages. This takes memory for every pair of the two."""

    def forward(self, messages, targets):
        return (torch.arange(6)[:, None] == targets).float() @ messages


case = Case(
    SumMessages,
    inputs={"messages": "float32[n, 4]", "targets": "int64[n]:0..5"},
    dims={"n": (1, 40)},
    example={"n": 5},
    workarounds=[ScatterAdd, MembershipMatrix],
    sources=["https://github.com/pytorch/pytorch/issues/111159"],
)
