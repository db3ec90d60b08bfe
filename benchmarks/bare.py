"""The baseline of speed.py: one script that exports, runs eager and onnxruntime, and calls allclose.

It reads a pickled list of (model, exporter, opset, probes), and prints the seconds spent in eager and onnxruntime.
"""

import contextlib
import dataclasses
import os
import pickle
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from everyshape.search.probe import Probe, make_inputs
from everyshape.sources.base import ModelSpec
from everyshape.worker.exporters import dynamo, torchscript
from everyshape.worker.model import BuiltModel
from everyshape.worker.trees import from_torch, to_torch

EXPORTERS = {"torchscript": torchscript.Service, "dynamo": dynamo.Service}


def run_cell(model: ModelSpec, exporter: str, opset: int, probes: list[Probe], threads: int) -> float:
    original = BuiltModel(dataclasses.replace(model, variant="original"))

    def inputs_at(probe: Probe) -> dict:
        inputs = make_inputs(original.signature, probe)
        if original.input_hook:
            made = original.input_hook({name: to_torch(t) for name, t in inputs.items()}, probe.sizes)
            inputs.update({name: from_torch(value) for name, value in made.items()})
        return inputs

    example = inputs_at(Probe.at(original.signature.example))
    plain = original.is_plain(original.call(original.leaves(example)))
    service = EXPORTERS[exporter]()
    service.open(model, example, plain, opset, threads)
    with tempfile.TemporaryDirectory() as folder:
        service.write_graph(f"{folder}/model.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
    declared, seconds = [value.name for value in session.get_inputs()], 0.0
    for probe in probes:
        inputs = inputs_at(probe)
        # A shape that either side rejects is done with, as it is for everyshape.
        with contextlib.suppress(Exception), torch.no_grad():
            arguments, started = original.leaves(inputs), time.perf_counter()
            expected = original.outputs(original.call(arguments)).values()
            got = session.run(None, {name: inputs[name].array for name in declared})
            seconds += time.perf_counter() - started
            for ours, theirs in zip(got, expected, strict=True):
                np.allclose(ours, theirs.numpy(), rtol=1e-4, atol=1e-5)
    return seconds


def main() -> None:
    cells, threads = pickle.loads(Path(sys.argv[1]).read_bytes()), int(sys.argv[2])
    report = os.fdopen(os.dup(1), "w", buffering=1)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    # Without this each fork would pay for the exporters' lazy imports, which no sensible script does.
    for exporter in {cell[1] for cell in cells}:
        torch.set_num_threads(1)
        with tempfile.TemporaryDirectory() as folder:
            layer, example = torch.nn.Linear(2, 2).eval(), (torch.zeros(3, 2),)
            torch.onnx.export(layer, example, f"{folder}/warm.onnx", dynamo=exporter == "dynamo")
    for cell in cells:
        if os.fork() == 0:
            with contextlib.suppress(Exception):
                print(run_cell(*cell, threads), file=report)
            os._exit(0)
        os.wait()


if __name__ == "__main__":
    main()
