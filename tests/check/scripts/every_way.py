"""Exports that are easy to miss, or to hold to the wrong model. Only a file named `wrong_...` is wrong."""

import copy
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import switches
import torch
from torch import nn

X, AXES = torch.randn(2, 8), {"input_names": ["x"], "dynamic_axes": {"x": {1: "t"}}}


def export(model, name, **options):
    torch.onnx.export(model, (X,), name, dynamo=False, **AXES, **options)


class Short(nn.Module):
    def forward(self, x):
        return x.sum(1) if x.shape[1] > 4 else x.mean(1)


class Unsupported(nn.Module):
    def forward(self, x):
        return torch.special.erfcx(x)


class Triangle(nn.Module):
    def forward(self, x):
        return x.triu()


for model, name, opset in [(Unsupported(), "swallowed.onnx", 17), (Triangle(), "first_try.onnx", 11)]:
    try:
        export(model, name, opset_version=opset)
    except Exception as error:
        print(error)
export(copy.deepcopy(model), "second_try.onnx", opset_version=17)

torch.onnx.utils.export(Short(), (X,), "wrong_utils.onnx", **AXES)
torch.onnx.utils._export(nn.Tanh(), (X,), "private.onnx", **AXES)
shutil.copyfile("private.onnx", "copied.onnx")

torch.jit.trace(Short(), X).save("short.pt")
export(torch.jit.load("short.pt"), "wrong_loaded_trace.onnx")
export(torch.jit.load(sys.argv[1]), "foreign_trace.onnx")

switches.Scaled.gain, switches.Scaled.step = (2, 3), switches.Scaled.other_step
export(switches.Scaled(), "class_attributes.onnx")

alone = (
    "<ir_version: 8, opset_import: ['' : 17]> g (float[n] a, float[n] b) => (float[n] c) { c = Add(a, b) }"
)
Path("elsewhere").mkdir()
onnx.save(onnx.parser.parse_model(alone.replace("'", '"')), "elsewhere/by_hand.bin")
subprocess.run(
    [sys.executable, "-c", "import os; os.rename('elsewhere/by_hand.bin', 'elsewhere/by_child.onnx')"]
)
child = (
    "import torch; torch.onnx.export(torch.nn.ELU(), torch.ones(2, 8), 'of_child.onnx', dynamo=False, **{})"
)
subprocess.run([sys.executable, "-c", child.format({**AXES, "output_names": ["y"]})], check=True)
export(nn.Sigmoid(), "namesake.onnx", output_names=["y"])
Path("wrong_damaged.onnx").write_text("no graph")
