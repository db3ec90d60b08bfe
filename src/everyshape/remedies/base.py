"""The interface of a remedy."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import onnx


@dataclass(frozen=True)
class Call:
    """A call of `torch.onnx.export`, less its file. `options` are its other arguments by keyword."""

    model: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    options: Mapping[str, Any]
    is_dynamo: bool

    def with_options(self, **options: Any) -> Call:
        """With these in place of its own. None takes an option out."""
        merged = {**self.options, **options}
        return dataclasses.replace(
            self, options={n: value for n, value in merged.items() if value is not None}
        )


Export = Callable[[Call], onnx.ModelProto]


class Remedy(abc.ABC):
    """A step around an export, which may change the call, repeat it, or change the graph."""

    @abc.abstractmethod
    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
        """The graph for a call. `proceed` exports with the remedies that come after this one."""


class Patch(Remedy):
    """A remedy that only changes the finished graph."""

    @abc.abstractmethod
    def patch(self, graph: onnx.ModelProto) -> None:
        """Change the graph in place."""

    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
        graph = proceed(call)
        self.patch(graph)
        return graph
