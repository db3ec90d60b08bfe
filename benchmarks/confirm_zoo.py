"""Hold the zoo's recorded verdicts to eager torch and onnxruntime, with plain calls and nothing of everyshape's.

With no name, it takes every model that has a finding, and 20 of the others drawn at random. Each runs in its stack.
"""

import argparse
import copy
import functools
import json
import os
import random
import re
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PASSES = 20
# Of an output's largest element.
TOLERANCE = 1e-3
# Above the batches that are searched closely, and on no rung of the ladder.
BATCHES = (9, 11)
Sizes = dict[str, int]


def recorded(record: Path) -> dict[str, list[dict[str, Any]]]:
    models: dict[str, list[dict[str, Any]]] = {}
    for file in sorted(record.glob("results/*/*.json")):
        for result in json.loads(file.read_bytes())["results"]:
            models.setdefault(result["case"].split("/")[1], []).append(result)
    return models


def fresh_sizes(result: dict[str, Any]) -> Iterator[Sizes]:
    """Every dim at once a little beyond the example. Every second draw keeps to the multiples that many models need."""
    chance, example = random.Random(result["case"]), result["example"]
    for number in range(12):
        sizes = {}
        for dim, size in example.items():
            end = result.get("reach", {}).get(dim, {}).get("end", 2**31)
            step = max(
                each for each in (1, 8, 16, 32) if (size % each == 0 and size >= 2 * each) or each == 1
            )
            step = step if number % 2 else 1
            drawn = size + step * chance.randint(1, max(2, size // 2 // step))
            sizes[dim] = min(end, chance.choice(BATCHES) if "batch" in dim else drawn)
        yield sizes


def resized(tensor: Any, spec: str, sizes: Sizes, example: Sizes) -> Any:
    """Floats are drawn with the example's range, and integers are the example's again and again."""
    import torch

    shape = [eval(axis, {}, dict(sizes)) for axis in spec.split(",") if axis.strip()]
    if tensor.is_floating_point() and tensor.numel() > 4:
        drawn = torch.rand(shape) if tensor.min() >= 0 and tensor.max() <= 1 else torch.randn(shape)
        return drawn.to(tensor.dtype)
    if tensor.dim() == 1 and not tensor.is_floating_point():
        # Lengths, of which the longest fills an axis.
        for dim in (dim for dim, size in example.items() if size == tensor.max()):
            tensor = (tensor + sizes[dim] - example[dim]).clamp(min=1)
    for axis, size in enumerate(shape):
        tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
    return tensor


def leaves(value: Any) -> list[Any]:
    import torch

    if isinstance(value, torch.Tensor):
        return [value]
    value = value.to_legacy_cache() if hasattr(value, "to_legacy_cache") else value
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else []
    return [leaf for part in parts for leaf in leaves(part)]


def answers(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: dict[str, Any]) -> list[Any]:
    """Eager's inputs and outputs at a finding's own sizes, and at the first two fresh ones that it takes."""
    import torch
    from torch.utils._pytree import tree_map_only

    facts = (re.fullmatch(r"(\S+) is [\w ]+\[(.*?)\](:.*)?", each["fact"]) for each in result["assumptions"])
    specs = {fact[1]: fact[2] for fact in facts if fact}

    def at(sizes: Sizes) -> Iterator[Any]:
        in_order = iter(specs.values())

        def made(tensor: Any, spec: str) -> Any:
            return resized(tensor, spec, sizes, result["example"])

        given = tree_map_only(torch.Tensor, lambda tensor: made(tensor, next(in_order)), (args, kwargs))
        try:
            with torch.no_grad():
                inputs = dict(zip(specs, leaves(given), strict=False))
                yield sizes, inputs, leaves(model(*copy.deepcopy(given[0]), **copy.deepcopy(given[1])))
        except Exception as error:
            print(f"  (eager refuses {sizes}: {error!s:.60})")

    own = [result[key] for key in ("counterexample", "nearest_failure", "nearest_pass") if result.get(key)]
    fresh = (answer for sizes in fresh_sizes(result) for answer in at(sizes))
    return [*(a for sizes in own for a in at(sizes)), *(a for _, a in zip(range(2), fresh, strict=False))]


def outcome(session: Any, file: str, fed: dict[str, Any], expected: list[Any]) -> str:
    import numpy as np
    import onnx

    try:
        got = session.run(None, fed)
    except Exception as error:
        return f"raises {' '.join(str(error).split())[:110]}"
    sizes = {dim: n for v in session.get_inputs() for dim, n in zip(v.shape, fed[v.name].shape, strict=False)}
    # The session reports the shapes that it has inferred, and not those of the file.
    for value, ours in zip(onnx.load(file, load_external_data=False).graph.output, got, strict=True):
        dims = [dim.dim_param or str(dim.dim_value or "?") for dim in value.type.tensor_type.shape.dim]
        declared = [int(dim) if dim.isdecimal() else sizes.get(dim) for dim in dims]
        if any(dim not in (None, size) for dim, size in zip(declared, ours.shape, strict=False)):
            return f"wrong: the shape is {ours.shape}, and it declares {dims}"
    worst = 0.0
    for ours, theirs in zip(got, (tensor.numpy() for tensor in expected), strict=False):
        if ours.shape != theirs.shape:
            return f"wrong: the shape is {ours.shape}, and eager's {theirs.shape}"
        scale = np.abs(theirs.astype(float)).max(initial=1e-30)
        worst = max(worst, np.abs(ours.astype(float) - theirs).max(initial=0) / scale)
    return f"{'right' if worst <= TOLERANCE else 'wrong'}: off by {worst:.1e} of the largest value"


def confirm(name: str, results: list[dict[str, Any]]) -> None:
    """Eager runs within the export call, since a library may patch the model only for as long as that lasts."""
    import onnxruntime
    import torch

    export, known = torch.onnx.export, {}

    # Libraries read its signature to choose an exporter.
    @functools.wraps(export)
    def exporting(model: Any, args: Any = (), f: Any = None, **options: Any) -> Any:
        given, kwargs = args if isinstance(args, tuple) else (args,), options.get("kwargs") or {}
        if given and isinstance(given[-1], dict):
            given, kwargs = given[:-1], given[-1]
        for result in results:
            if "file" in result and (len(results) == 1 or result["case"].endswith(f"/{Path(str(f)).name}")):
                known[result["case"]] = answers(model.eval(), given, kwargs, result)
        return export(model, args, f, **options)

    torch.onnx.export = exporting
    sys.path.insert(0, str(ROOT / "zoo"))
    torch.manual_seed(0)
    try:
        runpy.run_path(str(ROOT / "zoo" / f"{name}.py"), run_name="__main__")
    except Exception as error:
        cause = error.__cause__ or error
        print(f"> {name} is recorded as {results[0]['status']}; the script raises {cause!r:.150}")
    onnxruntime.set_default_logger_severity(4)
    for result in (result for result in results if result["case"] in known):
        print(f"> {result['case']}: {result['status']} {result.get('condition', '')}")
        try:
            session = onnxruntime.InferenceSession(result["file"])
        except Exception as error:
            print(f">   does not load: {error!s:.150}")
            continue
        for sizes, inputs, expected in known[result["case"]]:
            paths = result.get("binding", {})
            fed = {v.name: inputs[paths.get(v.name, v.name)].numpy() for v in session.get_inputs()}
            print(f">   {sizes}: {outcome(session, result['file'], fed, expected)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="such as timm-resnet18")
    parser.add_argument("--record", type=Path, default=ROOT / "reports" / "zoo")
    parser.add_argument("--in-stack", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    models = recorded(arguments.record)
    if arguments.in_stack:
        return confirm(arguments.names[0], models[arguments.names[0]])
    from everyshape.zoo.catalog import zoo_entries

    passing = sorted(name for name, own in models.items() if all(each["status"] == "pass" for each in own))
    for name in arguments.names or [
        *sorted(models.keys() - passing),
        *random.Random(0).sample(passing, PASSES),
    ]:
        stack = zoo_entries([f"zoo/{name}"])[0].stack
        command = [stack.interpreter, __file__, name, "--record", arguments.record.resolve(), "--in-stack"]
        with tempfile.TemporaryDirectory() as folder:
            ran = subprocess.run(
                command, cwd=folder, env={**os.environ, **stack.env}, capture_output=True, text=True
            )
        told = [line[2:] for line in ran.stdout.splitlines() if line.startswith("> ")]
        print(*told, *([ran.stderr[-1500:]] if ran.returncode else []), sep="\n", flush=True)
    return None


if __name__ == "__main__":
    main()
