"""A graph's nodes with their sources, and a copy of the graph that shows its intermediate values."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from everyshape.worker.errors import library_call
from everyshape.worker.graph import graphs_in
from everyshape.worker.sources import join_scopes, line_in, module_in, place


class Service:
    def list_nodes(self, path: str) -> list[dict[str, Any]]:
        """The top-level nodes in order. A branch or a loop has the names of the nodes inside it too."""
        return [
            {
                "names": [each.name for each in [node, *_inside(node)]],
                "inputs": _reads(node),
                "outputs": [name for name in node.output if name],
                "place": _place(node),
            }
            for node in _load(path).graph.node
        ]

    def expose(
        self, path: str, files: Sequence[str], to: str, keep: Sequence[int], show: Sequence[str]
    ) -> None:
        """Write a graph of the nodes at the indices `keep`, whose outputs are the values in `show`."""
        model = _load(path)
        graph, nodes = model.graph, list(model.graph.node)
        declared = {value.name: value for value in graph.output}
        outputs = [declared.get(name, onnx.ValueInfoProto(name=name)) for name in show]
        del graph.node[:], graph.output[:]
        graph.node.extend(nodes[index] for index in keep)
        graph.output.extend(outputs)
        Path(to).write_bytes(model.SerializeToString())
        # onnxruntime takes external data only from the graph's own folder.
        for file in files[1:]:
            beside = Path(to).parent / Path(file).relative_to(Path(path).parent)
            beside.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(file, beside)
            except OSError:
                shutil.copyfile(file, beside)

    def check(self, path: str) -> None:
        with library_call():
            onnx.checker.check_model(path, full_check=True)


def _load(path: str) -> onnx.ModelProto:
    with library_call():
        return onnx.load(path, format="protobuf", load_external_data=False)


def _inside(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return [inner for body in bodies for graph in graphs_in(body) for inner in graph.node]


def _reads(node: onnx.NodeProto) -> list[str]:
    return list(dict.fromkeys(name for each in [node, *_inside(node)] for name in each.input if name))


def _place(node: onnx.NodeProto) -> dict[str, Any]:
    metadata = {entry.key: entry.value for entry in getattr(node, "metadata_props", [])}
    module = module_in(metadata.get("pkg.torch.onnx.name_scopes", ""))
    if module is None and node.name.startswith("/"):
        module = join_scopes(node.name.split("/")[:-1])
    return place(module, line_in(metadata.get("pkg.torch.onnx.stack_trace") or node.doc_string), node.op_type)
