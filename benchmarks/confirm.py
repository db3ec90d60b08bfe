"""Confirm a sample of each column's recorded mismatches with plain calls of its libraries.

Only the failing inputs come from everyshape. A mismatch is confirmed where the output is not within 1% of eager's, or
50% in int8, under any order of its axes. Those that plain onnxruntime has too are taken only to fill a sample.
"""

import argparse
import itertools
import json
import random
import runpy
import subprocess
import tempfile

import numpy as np
import torch

from everyshape.registry import load_cases
from everyshape.results.record import Record
from everyshape.results.result import Result
from everyshape.search.probe import Probe, make_inputs
from everyshape.sources.shipped import REPORTS
from everyshape.stacks.build import ensure_built
from everyshape.stacks.catalog import DEFAULT_TORCH, TOOLS, Stack, find_runtime

SAMPLE = 4
COLUMNS = [
    "ort-cpu@1.16",
    "ort-cpu@1.20",
    "ort-cpu@1.23",
    "ort-web",
    "litert",
    *(f"{t}+ort-cpu" for t in TOOLS),
]
# Each takes m.onnx and x.npz in the working directory, and leaves m.onnx or y.npz there.
REWRITE = {
    "onnxslim": "import onnxslim; onnxslim.slim('m.onnx', 'm.onnx')",
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify('m.onnx')[0], 'm.onnx')",
    "onnxscript": "import onnx, onnxscript.optimizer as o; onnx.save(o.optimize(onnx.load('m.onnx')), 'm.onnx')",
    "ort-transformers": "from onnxruntime.transformers.optimizer import *\n"
    "optimize_model('m.onnx').save_model_to_file('m.onnx')",
    "fp16": "import onnx; from onnxruntime.transformers.onnx_model import OnnxModel\n"
    "m = OnnxModel(onnx.load('m.onnx')); m.convert_float_to_float16(False); m.save_model_to_file('m.onnx')",
    "int8": "from onnxruntime.quantization import quantize_dynamic; quantize_dynamic('m.onnx', 'm.onnx')",
}
ONNXRUNTIME = """
import numpy as np, onnxruntime
session, x = onnxruntime.InferenceSession("m.onnx", providers=["CPUExecutionProvider"]), np.load("x.npz")
np.savez("y.npz", *session.run(None, {each.name: x[each.name] for each in session.get_inputs()}))
"""
LITERT = """
import os, sys, numpy as np, onnx2tf
from ai_edge_litert.interpreter import Interpreter
os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
x = np.load("x.npz")
onnx2tf.convert("m.onnx", output_folder_path="out", keep_shape_absolutely_input_names=list(x), non_verbose=True)
lite = Interpreter("out/m_float32.tflite")
for each in lite.get_input_details():
    lite.resize_tensor_input(each["index"], x[each["name"]].shape)
lite.allocate_tensors()
for each in lite.get_input_details():
    lite.set_tensor(each["index"], x[each["name"]].astype(each["dtype"]))
lite.invoke()
np.savez("y.npz", *(lite.get_tensor(each["index"]) for each in lite.get_output_details()))
"""
NODE = """
const ort = require(process.argv[1]), x = JSON.parse(process.argv[2]);
ort.InferenceSession.create(require("fs").readFileSync("m.onnx")).then(async (session) => {
  const y = await session.run(Object.fromEntries(session.inputNames.map((name) => [name, new ort.Tensor(...x[name])])));
  console.log(JSON.stringify(Object.values(y).map(({ data, dims }) => [Array.from(data, String), dims])));
});
"""
WEB = f"""
import json, subprocess, sys, numpy as np
x = {{name: [str(a.dtype), a.ravel().tolist(), a.shape] for name, a in np.load("x.npz").items()}}
y = subprocess.check_output(["node", "-e", {NODE!r}, sys.prefix + "/node_modules/onnxruntime-web", json.dumps(x)])
np.savez("y.npz", *(np.array(data, float).reshape(dims) for data, dims in json.loads(y)))
"""


def run_in(stack: Stack, code: str, folder: str) -> None:
    with ensure_built(stack):
        subprocess.run([stack.interpreter, "-c", code], cwd=folder, check=True, capture_output=True)


def is_near(got: np.ndarray, right: np.ndarray, share: float) -> bool:
    got, right = (
        np.nan_to_num(each.astype(float), nan=1e50, posinf=1e60, neginf=-1e60) for each in (got, right)
    )
    orders = (got.transpose(order) for order in itertools.permutations(range(got.ndim)))
    alike = (each for each in orders if each.shape == right.shape or each.size == right.size == 1)
    return any(np.linalg.norm(each - right) <= share * np.linalg.norm(right) for each in alike)


def is_confirmed(result: Result, folder: str) -> bool:
    (subject,) = load_cases([result.case]).subjects
    case, signature = runpy.run_path(str(subject.path))["case"], subject.case.signature
    torch.manual_seed(0)
    model = case.module().eval()
    example, failing = (
        {
            name: torch.from_numpy(tensor.array.copy())
            for name, tensor in make_inputs(signature, probe).items()
        }
        for probe in (Probe.at(result.example, 0), Probe.replaying(result.counterexample, result.replay))
    )
    axes = {
        name: {axis: size.text for axis, size in enumerate(spec.shape) if not size.text.isdecimal()}
        for name, spec in signature.inputs.items()
    }
    dynamic = [dict.fromkeys(own, torch.export.Dim.AUTO) for own in axes.values()]
    torch.onnx.export(
        model,
        tuple(example.values()),
        f"{folder}/m.onnx",
        input_names=list(example),
        opset_version=result.opset,
        verbose=False,
        external_data=False,
        **{"dynamic_shapes": dynamic}
        if result.exporter == "dynamo"
        else {"dynamo": False, "dynamic_axes": axes},
    )
    np.savez(f"{folder}/x.npz", **{name: tensor.numpy() for name, tensor in failing.items()})
    # A narrowed graph's verdict may be that of the export, which is searched first.
    is_the_exports = any("before any tool has run" in note for note in result.notes)
    tools = [] if is_the_exports and {"fp16", "int8"} & set(result.after) else result.after
    for tool in tools:
        run_in(TOOLS[tool].stack, REWRITE[tool], folder)
    code = {"litert": LITERT, "ort-web": WEB}.get(result.runtime, ONNXRUNTIME)
    run_in(find_runtime(result.runtime).stack, code, folder)
    with torch.no_grad():
        returned = model(*failing.values())
    outputs, share = list(np.load(f"{folder}/y.npz").values()), 0.5 if "int8" in tools else 0.01
    rights = [returned] if torch.is_tensor(returned) else returned
    return not all(any(is_near(got, right.numpy(), share) for got in outputs) for right in rights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("columns", nargs="*", default=COLUMNS)
    columns = parser.parse_args().columns
    record, plain = Record(REPORTS), {s.id for s in load_cases().subjects if not s.case.make_inputs}
    mismatches = [
        r for r in record.findings() if r.status == "mismatch" and str(r.target.deployment) in COLUMNS
    ]
    random.Random(0).shuffle(mismatches)
    on_plain = {
        (r.case, r.exporter, r.opset)
        for r in record.findings()
        if (r.torch, r.runtime, r.after) == (DEFAULT_TORCH, "ort-cpu", [])
    }
    mismatches.sort(key=lambda result: (result.case, result.exporter, result.opset) in on_plain)
    for column in columns:
        cases: dict[str, Result] = {}
        for result in (r for r in mismatches if str(r.target.deployment) == column and r.case in plain):
            cases.setdefault(result.case, result)
        for result in list(cases.values())[: 3 * SAMPLE if column == "litert" else SAMPLE]:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    outcome = "confirmed" if is_confirmed(result, folder) else "NOT CONFIRMED"
                except subprocess.CalledProcessError as error:
                    outcome = f"RAISES {error.stderr.decode().strip().splitlines()[-1]}"
            print(json.dumps([column, result.case, result.exporter, outcome]), flush=True)


if __name__ == "__main__":
    main()
