"""Write a graph for other people: as a stand-in for the user's file, or with nothing private for a reproducer."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import onnx
from onnx.external_data_helper import set_external_data

from everyshape.worker.nodes import graphs_in

# What the exporter noted under these keys is true only of the graph that it made.
_EXPORTERS_KEYS = "pkg."
_MODEL_FIELDS = ("doc_string", "domain", "model_version", "producer_name", "producer_version")


def tensors_of(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in graphs_in(model.graph):
        yield from graph.initializer
        yield from (each.t for node in graph.node for each in node.attribute if each.HasField("t"))


def copy_metadata(model: onnx.ModelProto, original: onnx.ModelProto) -> None:
    for field in _MODEL_FIELDS:
        setattr(model, field, getattr(original, field))
    model.graph.name = original.graph.name or model.graph.name
    theirs = {value.name: value for value in [*original.graph.input, *original.graph.output]}
    values = [(v, theirs[v.name]) for v in [*model.graph.input, *model.graph.output] if v.name in theirs]
    pairs: list[tuple[Any, Any]] = [(model, original), (model.graph, original.graph), *values]
    for new, old in pairs:
        new.doc_string = old.doc_string
        if hasattr(new, "metadata_props"):  # Before onnx 1.16 only the model has them.
            notes = {e.key: e.value for e in old.metadata_props if not e.key.startswith(_EXPORTERS_KEYS)}
            notes.update({e.key: e.value for e in new.metadata_props if e.key not in notes})
            new.ClearField("metadata_props")
            new.metadata_props.extend(onnx.StringStringEntryProto(key=k, value=v) for k, v in notes.items())
    for new, old in values:
        new.type.denotation = old.type.denotation


def copy_data_layout(model: onnx.ModelProto, original: onnx.ModelProto, old_name: str, new_name: str) -> bool:
    """Mark the weights to be stored as the original's are: in one data file, in a file each, or inside.

    Says whether any lie outside. Data files are named after the new file, so that the original keeps its own.
    """
    outside, inside = {}, [0]
    for tensor in tensors_of(original):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if "location" in entries:
            outside[tensor.name] = entries["location"], int(entries.get("length", 0))
        else:
            inside.append(len(tensor.raw_data))
    if not outside:
        return False
    files = list(dict.fromkeys(location for location, _ in outside.values()))
    has_a_file_each = len(files) == len(outside) > 1
    smallest = min(length or max(inside) + 1 for _, length in outside.values())
    for number, tensor in enumerate(each for graph in graphs_in(model.graph) for each in graph.initializer):
        if len(tensor.raw_data) >= smallest:
            own = re.sub(r"[^\w.-]", "_", f"{number}.{tensor.name}")[:200] if has_a_file_each else files[0]
            location = outside[tensor.name][0] if tensor.name in outside else own
            set_external_data(tensor, _named_after(location, old_name, new_name))
    return True


def _named_after(location: str, old_name: str, new_name: str) -> str:
    if old_name == new_name:
        return location
    path, old, new = PurePosixPath(location), Path(old_name).stem, Path(new_name).stem
    name = new + path.name.removeprefix(old) if path.name.startswith(old) else f"{new}.{path.name}"
    return str(path.with_name(name))


def strip_notes(message: Any) -> None:
    """Take out all doc strings and metadata, where exporters put stack traces, and scripts put anything."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type and field.message_type.name == "TensorProto":
            for tensor in [value] if isinstance(value, onnx.TensorProto) else value:
                tensor.ClearField("doc_string")  # Listing its fields would copy its weights.
                if hasattr(tensor, "metadata_props"):
                    tensor.ClearField("metadata_props")
        elif field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                strip_notes(inner)
