"""Hold a repair that jobs.py kept to its eager model, with plain calls and nothing of everyshape's."""

import argparse
import copy
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch

IMAGES = [
    (1, 224, 224),
    (2, 256, 256),
    (1, 4, 4),
    (3, 97, 131),
    (1, 29, 500),
    (1, 32, 40_000),
    (1300, 32, 32),
]
TEXTS = [(1, 1), (2, 10), (3, 127), (2, 129), (1, 2048), (2, 2049), (1, 5000), (1, 20_000), (1300, 8)]
SHAPES = {
    "swin": IMAGES,
    "long_t5": TEXTS,
    "llama_rope": TEXTS,
}


class Exporting(BaseException):
    """Ends the script at its export, with the model."""


def model_of(script: Path) -> torch.nn.Module:
    def stop(model: torch.nn.Module, *arguments: object, **options: object) -> None:
        raise Exporting(copy.deepcopy(model).eval())

    torch.onnx.export = stop
    sys.path.insert(0, str(script.parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except Exporting as exporting:
        return exporting.args[0]
    raise SystemExit(f"{script} exports nothing")


def inputs_at(shape: tuple[int, ...]) -> list[torch.Tensor]:
    if len(shape) == 3:
        return [torch.randn(shape[0], 3, *shape[1:])]
    lengths = torch.randint(shape[1] // 2 + 1, shape[1] + 1, (shape[0], 1))
    return [torch.randint(1000, shape), (torch.arange(shape[1]) < lengths).long()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", type=Path, help="the export script, beside its fixed.onnx")
    script = parser.parse_args().script.resolve()
    os.chdir(script.parent)
    onnxruntime.set_default_logger_severity(4)
    model, session = model_of(script), onnxruntime.InferenceSession("fixed.onnx")
    for shape in SHAPES[script.stem]:
        inputs = inputs_at(shape)
        with torch.no_grad():
            right = copy.deepcopy(model)(*inputs).numpy()
        try:
            (got,) = session.run(
                None, {v.name: x.numpy() for v, x in zip(session.get_inputs(), inputs, strict=True)}
            )
        except Exception as error:
            print(f"{shape}: raises {error!s:.120}")
            continue
        if got.shape != right.shape:
            print(f"{shape}: has the shape {got.shape}, and eager {right.shape}")
            continue
        rows = inputs[1].bool().numpy() if len(inputs) > 1 else ...
        got, right = got[rows], right[rows]
        print(
            f"{shape}: off by {np.abs(got - right).max():.2g}, of values up to {np.abs(right).max():.3g}",
            flush=True,
        )


if __name__ == "__main__":
    main()
