"""The baseline of served.py: run an export script, and then eager, onnxruntime and `allclose` on each input.

Of everyshape it uses only what makes the same inputs again. Its verdict on each goes to plain.json.
"""

import json
import pickle
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import torch

from everyshape.protocol.tensor import Tensor
from everyshape.search.probe import make_inputs

# Of an output's largest element.
TOLERANCE = 1e-3
SHARED_DETECTIONS = 0.9


def leaves(value: object) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else []
    return [leaf for part in parts for leaf in leaves(part)]


def same_detections(got: list[np.ndarray], expected: list[torch.Tensor]) -> bool:
    """Boxes, labels and scores, in any order. A tie may swap a few."""
    ours, theirs = np.column_stack(got), np.column_stack([tensor.numpy() for tensor in expected])
    apart = np.abs(ours[:, None] - theirs) / np.abs(theirs).max(0, initial=1e-9)
    shared = (apart.max(-1) <= TOLERANCE).any(0).sum()
    return bool(shared >= SHARED_DETECTIONS * max(len(ours), len(theirs)))


def agree(got: list[np.ndarray], expected: list[torch.Tensor], mask: np.ndarray | None) -> bool:
    if len(got) == 3 and got[0].shape[1:] == (4,):
        return same_detections(got, expected)
    for ours, theirs in zip(got, (tensor.numpy() for tensor in expected), strict=False):
        if ours.shape != theirs.shape:
            return False
        kept = mask == 1 if mask is not None and ours.ndim > 2 else ...
        if not np.allclose(ours[kept], theirs[kept], 0, TOLERANCE * np.abs(theirs).max(initial=0)):
            return False
    return True


def main() -> None:
    sys.path.insert(0, ".")
    with mock.patch.object(torch.onnx, "export", wraps=torch.onnx.export) as export:
        runpy.run_path(sys.argv[1], run_name="__main__")
    (model, example, path, *_), keywords = export.call_args.args, export.call_args.kwargs
    example = example if isinstance(example, tuple) else (example,)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options)
    names = [value.name for value in session.get_inputs()]

    signature, probes = pickle.loads(Path("probes.pickle").read_bytes())
    tensors = leaves([example, keywords.get("kwargs")])
    sample = {
        name: Tensor.of(tensor.detach().numpy())
        for name, tensor in zip(signature.inputs, tensors, strict=True)
    }
    seen = []
    for probe in probes:
        arrays = {name: tensor.array for name, tensor in make_inputs(signature, probe, [sample]).items()}
        given = {name: torch.from_numpy(array) for name, array in arrays.items()}
        with torch.no_grad():
            if not example:
                expected, fed = model(**given), arrays
            else:
                expected = (
                    model(list(given.values())) if isinstance(example[0], list) else model(*given.values())
                )
                fed = dict(zip(names, arrays.values(), strict=True))
        try:
            agrees = agree(session.run(None, fed), leaves(expected), arrays.get("attention_mask"))
        except Exception:
            agrees = False
        if not probe.values:
            seen.append((probe.sizes, agrees))
    Path("plain.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main()
