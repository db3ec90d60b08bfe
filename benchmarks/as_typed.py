"""What the run as typed costs beside a plain one, and how near it is to ONNX's reference evaluator.

Give it float16 files, such as those that jobs.py keeps. Leave the machine otherwise idle.
"""

import argparse
import functools
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx.reference import ReferenceEvaluator
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from everyshape.worker.graph_types import as_typed

nn = torch.nn
torch.manual_seed(0)
SMALL = {
    "perceptron": ([nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 10), nn.Softmax(-1)], (32, 64)),
    "convolutions": ([nn.Conv2d(3, 16, 3), nn.SiLU(), nn.Conv2d(16, 16, 3), nn.AvgPool2d(2)], (2, 3, 32, 32)),
    "transformer layer": ([nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)], (2, 32, 64)),
}
TOKENS = (4, 128)
SHAPES = {
    "input_ids": TOKENS,
    "attention_mask": TOKENS,
    "pixel_values": (1, 3, 224, 224),
    "input_features": (1, 80, 3000),
}


def runner(model: onnx.ModelProto, inputs: dict[str, np.ndarray], is_optimised: bool) -> functools.partial:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not is_optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return functools.partial(
        onnxruntime.InferenceSession(model.SerializeToString(), options).run, None, inputs
    )


def cost(model: onnx.ModelProto, inputs: dict[str, np.ndarray], repeats: int) -> str:
    runs = runner(model, inputs, is_optimised=True), runner(as_typed(model), inputs, is_optimised=False)
    plain, typed = (min(timeit.repeat(run, number=1, repeat=repeats)) for run in runs)
    return f"{plain * 1e3:.3g} ms plain, {typed * 1e3:.3g} ms as typed: {typed / plain:.2f} times"


def small_model(name: str, folder: Path) -> None:
    layers, shape = SMALL[name]
    x = torch.randn(shape)
    torch.onnx.export(
        nn.Sequential(*layers).eval(),
        (x,),
        folder / "small.onnx",
        dynamo=False,
        input_names=["x"],
        opset_version=17,
    )
    half, inputs = (
        convert_float_to_float16(onnx.load(folder / "small.onnx"), keep_io_types=True),
        {"x": x.numpy()},
    )
    OnnxModel.graph_topological_sort(half.graph)
    right, got = ReferenceEvaluator(half).run(None, inputs)[0], runner(as_typed(half), inputs, False)()[0]
    error = np.linalg.norm(got - right) / np.linalg.norm(right) / np.finfo(np.float16).eps
    print(f"{name}: {error:.2f} steps of float16 from the evaluator; {cost(half, inputs, 200)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    files, rng = parser.parse_args().files, np.random.default_rng(0)
    onnxruntime.set_default_logger_severity(3)
    with tempfile.TemporaryDirectory() as folder:
        for name in SMALL:
            small_model(name, Path(folder))
    for path in files:
        model = onnx.load(path)
        inputs = {
            each.name: rng.standard_normal(SHAPES[each.name], np.float32)
            if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
            else np.ones(SHAPES[each.name], np.int64)
            for each in model.graph.input
        }
        print(f"{path.parent.name}: {cost(model, inputs, 7)}", flush=True)


if __name__ == "__main__":
    main()
