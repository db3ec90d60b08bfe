"""Read an ONNX file back: what it really declares, whatever was asked for."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from everyshape.worker.errors import library_call

_RANGES = "pkg.torch.export.ExportedProgram.range_constraints"
_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"}


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """This graph and the bodies of its branches and loops."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from graphs_in(inner)


class Service:
    def describe(self, path: str) -> dict[str, Any]:
        with library_call():
            model = onnx.load(path, format="protobuf", load_external_data=False)
            opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
            if not model.graph.output:
                raise ValueError("the file holds no graph")
            data_files = _data_files(model, Path(path))
        weights = {tensor.name for tensor in model.graph.initializer}
        metadata = {entry.key: entry.value for entry in getattr(model.graph, "metadata_props", [])}
        bounds = re.findall(r"([^{:,]+): VR\[(\d+), (\d+)?", metadata.get(_RANGES, ""))
        return {
            "opset": opsets[0] if opsets else None,
            "inputs": {v.name: _describe_value(v) for v in model.graph.input if v.name not in weights},
            "outputs": [value.name for value in model.graph.output],
            "exporter": "dynamo" if _RANGES in metadata else "torchscript",
            "bounds": [(name.strip(), int(low), int(high) if high else None) for name, low, high in bounds],
            "files": [str(file) for file in [Path(path), *data_files]],
            "digest": _digest([Path(path), *data_files]),
        }


def _describe_value(value: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = value.type.tensor_type
    dtype = onnx.TensorProto.DataType.Name(tensor.elem_type)
    dims = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim]
    return {"dtype": _DTYPES.get(dtype, dtype.lower()), "dims": dims if tensor.HasField("shape") else None}


def _data_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    files = set()
    for graph in graphs_in(model.graph):
        for tensor in [
            *graph.initializer,
            *(attribute.t for node in graph.node for attribute in node.attribute),
        ]:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            if "location" in entries:
                file = path.parent / entries["location"]
                if not file.is_file():
                    raise FileNotFoundError(f"its external data {entries['location']} is missing")
                if file.stat().st_size < int(entries.get("offset", 0)) + int(entries.get("length", 0)):
                    raise ValueError(f"its external data {entries['location']} is cut short")
                files.add(file)
    return sorted(files)


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
