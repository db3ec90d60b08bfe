"""The interface of a remedy, and `applied`, which puts remedies around `torch.onnx.export`."""

from __future__ import annotations

import abc
import contextlib
import copy
import dataclasses
import functools
import inspect
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import onnx
import torch

from everyshape.sources.shipped import PACKAGE
from everyshape.worker.graph_files import LARGEST_FILE_BYTES, graphs_in


@dataclass(frozen=True)
class Call:
    """A call of `torch.onnx.export`, without its file. `options` are its other arguments by keyword."""

    model: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    options: Mapping[str, Any]
    is_dynamo: bool

    def with_options(self, **options: Any) -> Call:
        """A copy with these options replaced. A value of None removes the option."""
        merged = {**self.options, **options}
        return dataclasses.replace(
            self, options={n: value for n, value in merged.items() if value is not None}
        )


# Makes the graph for a call.
Proceed = Callable[[Call], onnx.ModelProto]


class Remedy(abc.ABC):
    """A step around an export, which may change the call, repeat it, or change the graph."""

    @abc.abstractmethod
    def export(self, call: Call, proceed: Proceed) -> onnx.ModelProto:
        """The graph for a call. `proceed` exports with the remedies that come after this one."""


class Patch(Remedy):
    """A remedy that only changes the finished graph."""

    @abc.abstractmethod
    def patch(self, graph: onnx.ModelProto) -> None:
        """Change the graph in place."""

    def export(self, call: Call, proceed: Proceed) -> onnx.ModelProto:
        graph = proceed(call)
        self.patch(graph)
        return graph


@contextlib.contextmanager
def applied(*remedies: Remedy) -> Iterator[None]:
    """A block in which `torch.onnx.export` works through these remedies, the first outermost.

    It must be given the module itself, and not a trace or a program of it. The graph goes to one file, unless it is
    too large for that.
    """
    plain = torch.onnx.export

    @functools.wraps(plain)
    def export(*args: Any, **kwargs: Any) -> Any:
        call, target = _read_call(plain, args, kwargs)
        graph = _through(remedies, functools.partial(_export, plain))(call)
        if target is not None:
            _save(graph, target)
        return _as_program(graph) if call.is_dynamo else None

    with mock.patch.object(torch.onnx, "export", export):
        yield


def _read_call(plain: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Call, Any]:
    signature = inspect.signature(plain)
    options = dict(signature.bind(*args, **kwargs).arguments)
    model, example, target = options.pop("model"), options.pop("args", ()), options.pop("f", None)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"remedies need the module itself, not a {type(model).__name__}: pass that to the export"
        )
    keywords = options.pop("kwargs", None)
    if not isinstance(example, tuple):
        example = (example,)
    if not keywords and example and isinstance(example[-1], dict):
        example, keywords = example[:-1], example[-1]
    is_dynamo = "dynamo" in signature.parameters and options.get(
        "dynamo", signature.parameters["dynamo"].default
    )
    return Call(model, example, keywords or {}, options, bool(is_dynamo)), target


def _through(remedies: Sequence[Remedy], innermost: Proceed) -> Proceed:
    if not remedies:
        return innermost
    return functools.partial(remedies[0].export, proceed=_through(remedies[1:], innermost))


def _export(plain: Callable[..., Any], call: Call) -> onnx.ModelProto:
    # An exporter fills in the axes that it is given, and the call may be made again.
    options = dict(call.with_options(dynamic_axes=copy.deepcopy(call.options.get("dynamic_axes"))).options)
    args = call.args
    if call.is_dynamo:
        options["kwargs"] = dict(call.kwargs)
    elif call.kwargs or (args and isinstance(args[-1], dict)):
        args = (*args, dict(call.kwargs))
    with tempfile.TemporaryDirectory(prefix="everyshape-export-") as folder:
        path = str(Path(folder, "model.onnx"))
        plain(call.model, args, path, **options)
        graph = onnx.load(path)
    _drop_stack_traces(graph)
    return graph


def nodes_in(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """The nodes of a graph and of its subgraphs."""
    for each in graphs_in(graph):
        yield from each.node


def _drop_stack_traces(graph: onnx.ModelProto) -> None:
    """Remove the stack traces that dynamo stores on nodes, where they lead through the remedies and so are long."""
    for node in nodes_in(graph.graph):
        if any(str(PACKAGE) in note.value for note in getattr(node, "metadata_props", ())):
            node.ClearField("metadata_props")


def _save(graph: onnx.ModelProto, target: Any) -> None:
    is_large = sum(len(weight.raw_data) for weight in graph.graph.initializer) > LARGEST_FILE_BYTES
    if is_large and isinstance(target, (str, os.PathLike)):
        data = Path(f"{target}.data")
        data.unlink(missing_ok=True)  # onnx would append to it.
        onnx.save(copy.deepcopy(graph), target, "protobuf", save_as_external_data=True, location=data.name)
    else:
        onnx.save(graph, target, "protobuf")


def _as_program(graph: onnx.ModelProto) -> Any:
    from onnxscript import ir

    return torch.onnx.ONNXProgram(ir.from_proto(graph), None)
