"""A graph's nodes with their sources, and a copy of the graph that shows its intermediate values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx

from everyshape.protocol.graph import Node
from everyshape.protocol.place import Place
from everyshape.worker.places import join_scopes, line_in, module_in


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """This graph and the bodies of its branches and loops."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from graphs_in(inner)


def describe_node(node: onnx.NodeProto) -> Node:
    names = [each.name for each in [node, *_inside(node)]]
    return Node(names, _reads(node), [name for name in node.output if name], _place(node))


def expose(graph: onnx.GraphProto, keep: Sequence[int], show: Sequence[str]) -> None:
    """Cut a graph down to the nodes at the indices `keep`, and make the values in `show` its outputs."""
    nodes, declared = list(graph.node), {value.name: value for value in graph.output}
    outputs = [declared.get(name, onnx.ValueInfoProto(name=name)) for name in show]
    del graph.node[:], graph.output[:]
    graph.node.extend(nodes[index] for index in keep)
    graph.output.extend(outputs)


def _inside(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return [inner for body in bodies for graph in graphs_in(body) for inner in graph.node]


def _reads(node: onnx.NodeProto) -> list[str]:
    return list(dict.fromkeys(name for each in [node, *_inside(node)] for name in each.input if name))


def _place(node: onnx.NodeProto) -> Place:
    metadata = {entry.key: entry.value for entry in getattr(node, "metadata_props", [])}
    module = module_in(metadata.get("pkg.torch.onnx.name_scopes", ""))
    if module is None and node.name.startswith("/"):
        module = join_scopes(node.name.split("/")[:-1])
    return Place.at(
        line_in(metadata.get("pkg.torch.onnx.stack_trace") or node.doc_string), module, node.op_type
    )
