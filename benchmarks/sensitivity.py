"""Real models, exported by a plain script: is the right file passed, and a slightly spoilt one caught?

The first fault scales the output by 1.0001. The second moves the smallest tenth of its elements by 1%.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from onnx import helper, numpy_helper

import everyshape

TOKENS = {"input_ids": "int64[b,t]", "attention_mask": "mask[b,t]"}, {"b": (1, 3), "t": (1, 64)}
IMAGES = {"pixel_values": "float32[b,3,h,w]"}, {"b": (1, 2), "h": (32, 128), "w": (32, 128)}
SOUND = {"input_features": "float32[b,80,3000]"}, {"b": (1, 2)}
EXAMPLE = {"b": 2, "t": 9, "h": 56, "w": 70}
TINY = {
    "vocab_size": 300,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
    "use_cache": False,
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, first: torch.Tensor, second: torch.Tensor | None = None) -> torch.Tensor:
        return self.model(**dict(zip(self.names, (first, second), strict=False)))[0]


def pretrained(kind: str, name: str, **options: object) -> torch.nn.Module:
    return getattr(transformers, kind).from_pretrained(name, **options)


def tiny_in_float16(kind: str) -> torch.nn.Module:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **TINY)
    # The exporter mixes dtypes in the fused attention, and that graph does not load.
    return transformers.AutoModel.from_config(config, attn_implementation="eager").half()


MODELS = {
    "minilm": (TOKENS, lambda: pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2")),
    "distilgpt2": (
        TOKENS,
        lambda: pretrained("AutoModelForCausalLM", "distilbert/distilgpt2", use_cache=False),
    ),
    "dinov2": (IMAGES, lambda: pretrained("AutoModel", "facebook/dinov2-small")),
    "resnet18": (IMAGES, lambda: pretrained("AutoModelForImageClassification", "microsoft/resnet-18")),
    "whisper": (SOUND, lambda: pretrained("AutoModel", "openai/whisper-tiny").encoder),
    "bert16": (TOKENS, lambda: tiny_in_float16("bert")),
    "gpt2_16": (TOKENS, lambda: tiny_in_float16("gpt2")),
    "llama16": (TOKENS, lambda: tiny_in_float16("llama")),
}

SCALED = [("Mul", ["right", "scale"], "y")]
SMALLEST_TENTH = [
    ("Abs", ["right"], "size"),
    ("Reshape", ["size", "any"], "flat"),
    ("Shape", ["flat"], "count"),
    ("Div", ["count", "ten"], "tenth"),
    ("Neg", ["flat"], "negated"),
    ("TopK", ["negated", "tenth"], "smallest places"),
    ("ReduceMin", ["smallest"], "negated_limit"),
    ("Neg", ["negated_limit"], "limit"),
    ("LessOrEqual", ["size", "limit"], "is_small"),
    ("Mul", ["right", "percent"], "moved"),
    ("Where", ["is_small", "moved", "right"], "y"),
]
CONSTANTS = {"scale": np.float32(1.0001), "percent": np.float32(1.01), "any": [-1], "ten": [10]}


def export(model: torch.nn.Module, inputs: dict[str, str], path: Path) -> None:
    example, axes = [], {}
    for name, text in inputs.items():
        dims = text[text.index("[") + 1 : -1].split(",")
        shape = [EXAMPLE.get(dim) or int(dim) for dim in dims]
        example.append(torch.randn(shape) if "float" in text else torch.ones(shape, dtype=torch.int64))
        axes[name] = {axis: dim for axis, dim in enumerate(dims) if dim in EXAMPLE}
    names = {"input_names": list(inputs), "output_names": ["y"], "dynamic_axes": axes}
    torch.onnx.export(model, tuple(example), path, dynamo=False, opset_version=17, **names)


def spoilt(path: Path, nodes: list[tuple[str, list[str], str]]) -> Path:
    model = onnx.load(path)
    (last,) = (node for node in model.graph.node if "y" in node.output)
    last.output[list(last.output).index("y")] = "right"
    model.graph.node.extend(helper.make_node(kind, given, made.split()) for kind, given, made in nodes)
    model.graph.initializer.extend(numpy_helper.from_array(np.array(v), n) for n, v in CONSTANTS.items())
    onnx.save(model, other := path.with_name("spoilt.onnx"))
    return other


def judge(name: str, path: Path, shapes: int, seed: int) -> bool:
    (named, dims), build = MODELS[name]
    inputs = dict(zip(("first", "second"), named.values(), strict=False))
    model = FirstOutput(build(), list(named)).eval()
    export(model, inputs, path)
    options = {"example": {dim: EXAMPLE[dim] for dim in dims}, "seed": seed, "diagnose": False}
    faults = {} if name.endswith("16") else {"scaled": SCALED, "smallest tenth": SMALLEST_TENTH}
    is_true = True
    for fault, nodes in {"right": None, **faults}.items():
        started, file = time.monotonic(), spoilt(path, nodes) if nodes else path
        (result,) = everyshape.check(model, inputs, dims, onnx=file, shapes=shapes, **options).results
        print(f"{name}, {fault}, {time.monotonic() - started:.0f} s: {result.describe()}", flush=True)
        is_true &= result.status == ("mismatch" if nodes else "pass")
    return is_true


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--shapes", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        verdicts = [judge(name, path, arguments.shapes, arguments.seed) for name in arguments.names]
    return int(not all(verdicts))


if __name__ == "__main__":
    raise SystemExit(main())
