"""Read an ONNX file back: what it really declares, whatever was asked for."""

from __future__ import annotations

import hashlib
import math
import re
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
import onnx.parser

from everyshape.protocol.errors import LibraryError
from everyshape.protocol.graph import Artifact, GraphInput, Node
from everyshape.protocol.reference import Fingerprint
from everyshape.worker.errors import library_call
from everyshape.worker.graph_facts import (
    RANDOM,
    constants_in,
    nodes_in,
    oldest_ir_version,
    precision_of,
    tables_of,
)
from everyshape.worker.graph_files import copy_data_layout, copy_metadata, strip_notes, tensors_of
from everyshape.worker.graph_noise import add_jitter, fix_randomness
from everyshape.worker.nodes import describe_node, expose

_RANGES = "pkg.torch.export.ExportedProgram.range_constraints"
# A protobuf holds up to 2 GiB.
_LARGEST_FILE_BYTES = 2_000_000_000
_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"}
# A GPU provider loads the library for each of these only when it first meets one.
_PROBE = """
<ir_version: 6, opset_import: ["" : 11]>
probe (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) <float[1, 1, 1, 1] kernel = {2}> {
    doubled = Conv(x, kernel)
    y = MatMul(doubled, x)
}
"""


class Service:
    """Reads and rewrites ONNX files, and keeps nothing between two calls."""

    def describe(self, path: str) -> Artifact:
        """Read a file's declarations, and see that its external data is whole."""
        file, model = Path(path), _load(path)
        if not model.graph.output:
            raise LibraryError("the file holds no graph")
        data_files = _data_files(model, file.parent)
        weights = {tensor.name for tensor in model.graph.initializer}
        metadata = {entry.key: entry.value for entry in getattr(model.graph, "metadata_props", [])}
        bounds = re.findall(r"([^{:,]+): VR\[(\d+), (\d+)?", metadata.get(_RANGES, ""))
        nodes, constants = list(nodes_in(model.graph)), constants_in(model.graph).values()
        return Artifact(
            path=path,
            opset=next(
                (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None
            ),
            inputs={v.name: _describe_input(v) for v in model.graph.input if v.name not in weights},
            outputs=[value.name for value in model.graph.output],
            exporter="dynamo" if _RANGES in metadata else "torchscript",
            bounds={name.strip(): (int(low), int(high) if high else None) for name, low, high in bounds},
            data_files=data_files,
            digest=_digest([file, *(file.parent / name for name in data_files)]),
            output_dims={value.name: _describe_input(value).dims for value in model.graph.output},
            output_dtypes={value.name: _describe_input(value).dtype for value in model.graph.output},
            precision=precision_of(model.graph),
            operators=frozenset(node.op_type for node in nodes),
            random_nodes=[node.name or node.op_type for node in nodes if node.op_type in RANDOM],
            weight_count=sum(math.prod(tensor.dims) for tensor in constants),
            weight_sizes=frozenset(size for tensor in constants for size in tensor.dims),
            tables=tables_of(model.graph),
        )

    def fix_random_nodes(self, path: str) -> None:
        """Rewrite a file in place, with a fixed pattern for what each random node draws."""
        model = _load(path)
        fix_randomness(model)
        Path(path).write_bytes(model.SerializeToString())

    def jitter(self, path: str, to: str) -> None:
        """Write to `to` a graph that moves each result that rounds by as much as rounding could, anew at each run."""
        model = _load(path)
        add_jitter(model)
        Path(to).write_bytes(model.SerializeToString())

    def save(self, path: str, to: str, like: str | None = None) -> None:
        """Write a graph to `to` with its weights inside, or where they are too large, in `to` + ".data".

        To stand in for the file `like`, it gets that file's metadata, and its weights are stored in the same way.
        """
        source, goal = Path(path), Path(to)
        files = [source, *(source.parent / name for name in _data_files(_load(path), source.parent))]
        is_large = sum(file.stat().st_size for file in files) > _LARGEST_FILE_BYTES
        with library_call():
            model = onnx.load(path, format="protobuf")
        if like:
            original = _load(like)
            copy_metadata(model, original)
            is_large &= not copy_data_layout(model, original, Path(like).name, goal.name)
        for tensor in tensors_of(model):
            for entry in (entry for entry in tensor.external_data if entry.key == "location"):
                (goal.parent / entry.value).parent.mkdir(parents=True, exist_ok=True)
        with library_call():
            onnx.save(
                model,
                to,
                format="protobuf",
                save_as_external_data=is_large,
                location=f"{goal.name}.data",
                convert_attribute=True,
            )

    def strip(self, path: str, to: str) -> None:
        """Write to `to` a graph without its doc strings and metadata. Its external data stays where it is."""
        model = _load(path)
        strip_notes(model)
        Path(to).write_bytes(model.SerializeToString())

    def write_probe(self, to: str, opset: int = 11) -> None:
        """Write a graph that every runtime can run: a convolution and a matrix product of `x`, of shape (1, 1, 2, 2)."""
        model = onnx.parser.parse_model(_PROBE)
        model.opset_import[0].version = opset
        model.ir_version = onnx.helper.find_min_ir_version_for(list(model.opset_import))
        Path(to).write_bytes(model.SerializeToString())

    def declare_oldest_ir(self, path: str, to: str) -> int | None:
        """Write to `to` the graph under the oldest IR version that its opset allows.

        The reply is that, if it is older.
        """
        model = _load(path)
        if (oldest := oldest_ir_version(model)) == model.ir_version:
            return None
        model.ir_version = oldest
        Path(to).write_bytes(model.SerializeToString())
        return oldest

    def list_nodes(self, path: str) -> list[Node]:
        """List the top-level nodes in order."""
        return [describe_node(node) for node in _load(path).graph.node]

    def expose_values(self, path: str, to: str, keep: list[int], show: list[str]) -> None:
        """Write to `to` a graph of the nodes at the indices `keep`, whose outputs are the values in `show`."""
        model = _load(path)
        expose(model.graph, keep, show)
        Path(to).write_bytes(model.SerializeToString())

    def check(self, path: str, shapes: dict[str, tuple[int, ...]] | None = None) -> None:
        """Run ONNX's own checker, or with the `shapes` of the inputs, its strict shape inference."""
        if shapes is None:
            with library_call():
                onnx.checker.check_model(path, full_check=True)
            return
        model = _load(path)
        del model.graph.value_info[:]
        for value in model.graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        for value in model.graph.input:
            for dim, size in zip(value.type.tensor_type.shape.dim, shapes.get(value.name, ())):
                dim.dim_value = size
        with library_call():
            onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)

    def fingerprint(self, path: str) -> list[Fingerprint]:
        """Describe the float weights in a file."""
        found = []
        for tensor in _load(path).graph.initializer:
            with library_call():
                array = onnx.numpy_helper.to_array(tensor, str(Path(path).parent))
            if "float" in array.dtype.name:
                values = array.astype(np.float64)
                found.append(
                    Fingerprint(tensor.name, values.size, float(values.sum()), float((values**2).sum()))
                )
        return found


def _load(path: str) -> onnx.ModelProto:
    with library_call():
        return onnx.load(path, format="protobuf", load_external_data=False)


def _describe_input(value: onnx.ValueInfoProto) -> GraphInput:
    tensor = value.type.tensor_type
    dtype = onnx.TensorProto.DataType.Name(tensor.elem_type)
    # Some tools write -1 for a size that is not known.
    dims = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    return GraphInput(_DTYPES.get(dtype, dtype.lower()), dims if tensor.HasField("shape") else None)


def _data_files(model: onnx.ModelProto, folder: Path) -> list[str]:
    names = set()
    for tensor in tensors_of(model):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if "location" not in entries:
            continue
        name, ends = (
            PurePosixPath(entries["location"]),
            [entries.get(key, "0") for key in ("offset", "length")],
        )
        if name.is_absolute() or ".." in name.parts:
            raise LibraryError(f"its external data {name} lies outside its folder")
        if not (folder / name).is_file():
            raise LibraryError(f"its external data {name} is missing")
        if not all(map(str.isdecimal, ends)) or (folder / name).stat().st_size < sum(map(int, ends)):
            raise LibraryError(f"its external data {name} is cut short")
        names.add(str(name))
    return sorted(names)


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
