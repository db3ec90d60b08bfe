"""The worker that reads and rewrites ONNX files."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from everyshape.protocol.graph import Artifact, Node, Switch
from everyshape.protocol.reference import CoarseRounding, Fingerprint
from everyshape.worker.errors import library_call
from everyshape.worker.graph_branches import take_side, watch_conditions
from everyshape.worker.graph_facts import read_artifact, read_nodes
from everyshape.worker.graph_files import (
    LARGEST_FILE_BYTES,
    copy_data_layout,
    copy_metadata,
    data_files_of,
    expose,
    load_without_data,
    oldest_ir_version,
    strip_notes,
    tensors_of,
)
from everyshape.worker.graph_noise import add_jitter, fix_randomness
from everyshape.worker.graph_types import as_typed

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
        """Read a file's facts, and check that its external data is whole."""
        return read_artifact(path)

    def fix_random_nodes(self, path: str) -> None:
        """Rewrite a file in place, with fixed numbers for what each random node draws."""
        model = fix_randomness(load_without_data(path))
        Path(path).write_bytes(model.SerializeToString())

    def take_side(self, path: str, switch: Switch, value: bool, kept: list[str]) -> None:
        """Rewrite a merged graph in place, so that it runs one side and needs only the inputs that are `kept`."""
        model = load_without_data(path)
        take_side(model.graph, switch, value, kept)
        Path(path).write_bytes(model.SerializeToString())

    def watch_conditions(self, path: str, to: str, conditions: list[str]) -> None:
        """Write to `to` a graph that shows how these conditions of its If nodes come out, and can turn each round."""
        model = load_without_data(path)
        watch_conditions(model.graph, conditions)
        Path(to).write_bytes(model.SerializeToString())

    def jitter(self, path: str, to: str, coarse: CoarseRounding | None = None) -> None:
        """Write to `to` a graph that adds fresh rounding-sized noise to its float results at each run."""
        model = load_without_data(path)
        add_jitter(model, coarse)
        Path(to).write_bytes(model.SerializeToString())

    def write_as_typed(self, path: str, to: str, rounds: bool) -> None:
        """Write to `to` what `graph_types.as_typed` makes of a graph. External data stays where it is."""
        model = load_without_data(path)
        with library_call():
            Path(to).write_bytes(as_typed(model, rounds).SerializeToString())

    def save(self, path: str, to: str, like: str | None = None) -> None:
        """Write a graph to `to` with its weights inside, or where they are too large, in `to` + ".data".

        To stand in for the file `like`, it gets that file's metadata, and its weights are stored in the same way.
        """
        source, goal = Path(path), Path(to)
        data_files = data_files_of(load_without_data(path), source.parent)
        files = [source, *(source.parent / name for name in data_files)]
        is_large = sum(file.stat().st_size for file in files) > LARGEST_FILE_BYTES
        with library_call():
            model = onnx.load(path, format="protobuf")
        if like:
            original = load_without_data(like)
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
        model = load_without_data(path)
        strip_notes(model)
        Path(to).write_bytes(model.SerializeToString())

    def write_probe(self, to: str, opset: int = 11) -> None:
        """Write a graph that every runtime can run: a Conv and a MatMul of `x`, of shape (1, 1, 2, 2)."""
        model = onnx.parser.parse_model(_PROBE)
        model.opset_import[0].version = opset
        model.ir_version = onnx.helper.find_min_ir_version_for(list(model.opset_import))
        Path(to).write_bytes(model.SerializeToString())

    def declare_oldest_ir(self, path: str, to: str) -> int | None:
        """Write to `to` the graph under the oldest IR version that its opset allows.

        Returns that version, or None, with nothing written, where the file declares it already.
        """
        model = load_without_data(path)
        if (oldest := oldest_ir_version(model)) == model.ir_version:
            return None
        model.ir_version = oldest
        Path(to).write_bytes(model.SerializeToString())
        return oldest

    def list_nodes(self, path: str) -> list[Node]:
        """List the top-level nodes in order."""
        return read_nodes(path)

    def expose_values(self, path: str, to: str, keep: list[int], show: list[str]) -> None:
        """Write to `to` a graph of the nodes at the indices `keep`, whose outputs are the values in `show`."""
        model = load_without_data(path)
        expose(model.graph, keep, show)
        Path(to).write_bytes(model.SerializeToString())

    def check(self, path: str, shapes: dict[str, tuple[int, ...]] | None = None) -> None:
        """Run ONNX's own checker, or with the `shapes` of the inputs, its strict shape inference."""
        if shapes is None:
            with library_call():
                onnx.checker.check_model(path, full_check=True)
            return
        model = load_without_data(path)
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
        for tensor in load_without_data(path).graph.initializer:
            with library_call():
                array = onnx.numpy_helper.to_array(tensor, str(Path(path).parent))
            if "float" in array.dtype.name:
                values = array.astype(np.float64)
                found.append(
                    Fingerprint(tensor.name, values.size, float(values.sum()), float((values**2).sum()))
                )
        return found
