"""An ONNX file as protobuf: its external data, and the edits that must leave the rest of it as it is.

Remedies and reproducers use this module beside onnx 1.14, so it needs no onnx-ir. A round trip through onnx-ir would
also drop sparse initializers.
"""

from __future__ import annotations

import contextlib
import graphlib
import heapq
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import onnx
from onnx.external_data_helper import set_external_data

from everyshape.protocol.errors import LibraryError
from everyshape.worker.errors import library_call

# A protobuf holds up to 2 GiB.
LARGEST_FILE_BYTES = 2_000_000_000
# Before this IR version, weights had to be inputs.
_OLDEST_IR = 4
# File systems allow 255 characters, and the graph's name is put in front.
_LONGEST_DATA_NAME = 200
# What the exporter noted under these keys is true only of the graph that it made.
_EXPORTERS_KEYS = "pkg."
_MODEL_FIELDS = ("doc_string", "domain", "model_version", "producer_name", "producer_version")


def load_without_data(path: str) -> onnx.ModelProto:
    """Parse a file, and leave its external data on disk. Raises LibraryError for a damaged one."""
    with library_call():
        return onnx.load(path, format="protobuf", load_external_data=False)


def model_bytes(model: onnx.ModelProto) -> int:
    """Those of its weights, counted from their shapes. protobuf cannot measure a tensor above 2 GiB."""
    tensors = tensors_of(model)
    width = onnx.helper.tensor_dtype_to_np_dtype
    sizes = (math.prod(each.dims) * width(each.data_type).itemsize for each in tensors if each.data_type)
    return int(sum(sizes))


def is_too_large(model: onnx.ModelProto) -> bool:
    return model_bytes(model) > LARGEST_FILE_BYTES


def save_whole(model: onnx.ModelProto, to: str) -> None:
    """With its weights inside, or where they are too large, in one file beside it."""
    is_large, data = is_too_large(model), f"{Path(to).name}.data"
    with library_call():
        onnx.save(model, to, save_as_external_data=is_large, location=data, convert_attribute=True)


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """This graph and the bodies of its branches and loops."""
    yield graph
    yield from _bodies_of(graph.node)


def _bodies_of(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    for node in nodes:
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from graphs_in(body)


def parts_of(model: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    """Everything that has nodes: the graph, the local functions, and the branches and loops in both."""
    yield from graphs_in(model.graph)
    for function in model.functions:
        yield function
        yield from _bodies_of(function.node)


def tensors_of(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every initializer, and every tensor in a node's attributes."""
    for part in parts_of(model):
        yield from getattr(part, "initializer", ())
        yield from (each.t for node in part.node for each in node.attribute if each.HasField("t"))


def data_files_of(model: onnx.ModelProto, folder: Path) -> list[str]:
    """The files of external data. Raises LibraryError for one that is missing, cut short or outside `folder`."""
    names = set()
    for tensor in tensors_of(model):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if "location" not in entries:
            continue
        name = PurePosixPath(entries["location"])
        span = [entries.get("offset", "0"), entries.get("length", "0")]
        if name.is_absolute() or ".." in name.parts:
            raise LibraryError(f"its external data {name} lies outside its folder")
        if not (folder / name).is_file():
            raise LibraryError(f"its external data {name} is missing")
        if not all(map(str.isdecimal, span)) or (folder / name).stat().st_size < sum(map(int, span)):
            raise LibraryError(f"its external data {name} is cut short")
        names.add(str(name))
    return sorted(names)


def oldest_ir_version(model: onnx.ModelProto) -> int:
    """The oldest IR version that the model's opsets allow, or its own if that is older."""
    needed = onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
    return min(model.ir_version, max(needed, _OLDEST_IR))


def expose(graph: onnx.GraphProto, keep: Sequence[int], show: Sequence[str]) -> None:
    """Cut a graph down to the nodes at the indices `keep`, and make the values in `show` its outputs."""
    nodes, declared = list(graph.node), {value.name: value for value in graph.output}
    outputs = [declared.get(name, onnx.ValueInfoProto(name=name)) for name in show]
    del graph.node[:], graph.output[:]
    graph.node.extend(nodes[index] for index in keep)
    graph.output.extend(outputs)


def set_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    copies = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


def names_in(graph: onnx.GraphProto) -> set[str]:
    """The names of all the values that a graph and its subgraphs define."""
    names = set()
    for each in graphs_in(graph):
        names |= {value.name for values in (each.input, each.initializer) for value in values}
        names |= {name for node in each.node for name in node.output if name}
    return names


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for each in graphs_in(graph):
        for values in (each.input, each.output, each.initializer, each.value_info):
            for value in values:
                value.name = names.get(value.name, value.name)
        for node in each.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]


def reads_of(node: onnx.NodeProto) -> list[str]:
    """The values that a node reads, those that its branches and loops take from outside included."""
    bodies = list(_bodies_of([node]))
    if not bodies:
        return [name for name in node.input if name]
    own = {value.name for body in bodies for value in (*body.input, *body.initializer)}
    own.update(name for body in bodies for inner in body.node for name in inner.output)
    read = [*node.input, *(name for body in bodies for inner in body.node for name in inner.input)]
    read += [value.name for body in bodies for value in body.output]
    return [name for name in dict.fromkeys(read) if name and name not in own]


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads, which converters to float16 do not. A circle stays as it is."""
    for body in reversed(list(graphs_in(graph))):
        makers = {name: index for index, node in enumerate(body.node) for name in node.output}
        needs = [[makers[name] for name in reads_of(node) if name in makers] for node in body.node]
        if all(need < index for index, own in enumerate(needs) for need in own):
            continue
        with contextlib.suppress(graphlib.CycleError):
            sorter, order, ready = graphlib.TopologicalSorter(dict(enumerate(needs))), [], list[int]()
            sorter.prepare()
            while sorter.is_active():
                # The earliest that is ready comes next, which keeps the order of the model's code.
                for index in sorter.get_ready():
                    heapq.heappush(ready, index)
                order.append(heapq.heappop(ready))
                sorter.done(order[-1])
            set_nodes(body, [body.node[index] for index in order])


def drop_unused(graph: onnx.GraphProto) -> None:
    """Remove the nodes and the weights that no output needs. The nodes must be in order."""
    needed, nodes = {value.name for value in (*graph.input, *graph.output)}, []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(reads_of(node))
            nodes.append(node)
    set_nodes(graph, nodes[::-1])
    for values in (graph.initializer, graph.value_info):
        for index in reversed([index for index, value in enumerate(values) if value.name not in needed]):
            del values[index]


def cast_interface(graph: onnx.GraphProto, types: Mapping[str, int]) -> None:
    """Give these inputs and outputs other element types, with a Cast where that is a change."""
    inputs = {value.name for value in graph.input}
    values = [value for value in (*graph.input, *graph.output) if value.type.HasField("tensor_type")]
    was = {value.name: value.type.tensor_type.elem_type for value in values}
    changed = [
        (value, value.name) for value in values if types.get(value.name) not in (None, was[value.name])
    ]
    taken, inner = names_in(graph), {name: name for _, name in changed}
    while not taken.isdisjoint(inner.values()):
        inner = {name: f"{own}/uncast" for name, own in inner.items()}
    rename(graph, inner)
    for value, name in changed:
        value.name, value.type.tensor_type.elem_type = name, types[name]
    first = [cast_node(name, inner[name], was[name]) for name in inner if name in inputs]
    last = [cast_node(inner[name], name, types[name]) for name in inner if name not in inputs]
    if inner:
        set_nodes(graph, [*first, *graph.node, *last])


def cast_node(source: str, result: str, to: int) -> onnx.NodeProto:
    return onnx.helper.make_node("Cast", [source], [result], to=to)


def copy_metadata(model: onnx.ModelProto, original: onnx.ModelProto) -> None:
    """Give a model the producer, doc strings and metadata of the file that it replaces."""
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

    Returns whether any is external. Data files are named after the new file, so that the original keeps its own.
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
            if tensor.name in outside:
                location = outside[tensor.name][0]
            elif has_a_file_each:
                location = re.sub(r"[^\w.-]", "_", f"{number}.{tensor.name}")[:_LONGEST_DATA_NAME]
            else:
                location = files[0]
            set_external_data(tensor, _named_after(location, old_name, new_name))
    return True


def _named_after(location: str, old_name: str, new_name: str) -> str:
    if old_name == new_name:
        return location
    path, old, new = PurePosixPath(location), Path(old_name).stem, Path(new_name).stem
    name = new + path.name.removeprefix(old) if path.name.startswith(old) else f"{new}.{path.name}"
    return str(path.with_name(name))


def strip_notes(message: Any) -> None:
    """Remove all doc strings and metadata, which may hold stack traces and other private text."""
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
