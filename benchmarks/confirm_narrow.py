"""Confirm what jobs.py found of narrow graphs, with plain calls of onnxruntime and nothing of everyshape's.

Each node gets a session of its own, so its operands and results really have the types that the file declares.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.transformers.onnx_model import OnnxModel
from transformers import AutoTokenizer

TEXT = "People export a model at one shape, try it at that shape, and ship it to those who will give it every other. "
TOKENIZERS = {"flan": "google/flan-t5-small", "": "sentence-transformers/all-MiniLM-L6-v2"}


def node_by_node(model: onnx.ModelProto, inputs: dict[str, np.ndarray]) -> np.ndarray:
    """The first output."""
    OnnxModel.graph_topological_sort(model.graph)
    values = {**{each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}, **inputs}
    last_read = {name: index for index, node in enumerate(model.graph.node) for name in node.input}
    for index, node in enumerate(model.graph.node):
        fed = {name: np.asarray(values[name]) for name in node.input if name}
        typed = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(each.dtype), None)
            for name, each in fed.items()
        ]
        graph = onnx.helper.make_graph(
            [node], "one", typed, [onnx.ValueInfoProto(name=name) for name in node.output]
        )
        alone = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
        values.update(
            zip(
                node.output,
                onnxruntime.InferenceSession(alone.SerializeToString()).run(None, fed),
                strict=True,
            )
        )
        for name in (name for name in fed if last_read[name] == index):
            del values[name]
    return values[model.graph.output[0].name]


def inputs_for(job: str, names: list[str]) -> list[dict[str, np.ndarray]]:
    rng = np.random.default_rng(1)
    if "pixel_values" in names:
        return [
            {names[0]: rng.standard_normal(shape, np.float32)}
            for shape in [(3, 3, 97, 131), (1, 3, 500, 375)]
        ]
    if "input_features" in names:
        return [{names[0]: rng.uniform(-0.5, 1, (1, 80, 3000)).astype(np.float32)}]
    tokenizer = AutoTokenizer.from_pretrained(next(name for key, name in TOKENIZERS.items() if key in job))
    batches = (tokenizer([TEXT * times, TEXT[:40]], padding=True, return_tensors="np") for times in (1, 17))
    return [{name: batch[name] for name in names} for batch in batches]


def confirm(folder: Path) -> None:
    full = onnxruntime.InferenceSession((folder / "float32.bin").read_bytes())
    for inputs in inputs_for(folder.name, [each.name for each in full.get_inputs()]):
        right = full.run(None, inputs)[0]
        counted = inputs["attention_mask"].astype(bool) if "attention_mask" in inputs else ...
        for path in filter(Path.exists, (folder / "model.onnx", folder / "fixed.onnx")):
            errors = [
                np.linalg.norm((got - right)[counted]) / np.linalg.norm(right[counted])
                for got in (
                    onnxruntime.InferenceSession(path).run(None, inputs)[0],
                    node_by_node(onnx.load(path), inputs),
                )
            ]
            shape = next(iter(inputs.values())).shape
            print(
                f"{folder.name}/{path.name} at {shape}: off by {errors[0]:.2g} whole, {errors[1]:.2g} node by node",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kept", type=Path, help="the folder that jobs.py was given as --keep")
    onnxruntime.set_default_logger_severity(3)
    for path in sorted(parser.parse_args().kept.glob("*/float32.bin")):
        confirm(path.parent)


if __name__ == "__main__":
    main()
