"""Hold an ONNX file to its eager module at every shape, with none of everyshape's search, inputs or comparison.

    python benchmarks/sweep.py < pairs

Each line of the input is a module's file and a graph, with a tab between. The module's file is a registry case, or
defines Model, INPUTS and DIMS. Each line of the output counts the shapes at which the graph is right, raises, or is
silently wrong. Those outside the module's ranges and conditions are counted apart, as "right beyond" and so on.
"""

import itertools
import json
import math
import random
import re
import runpy
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch.utils._pytree import tree_leaves

MOST_SHAPES = 3000
# Beyond the ranges: sizes up to so many times each range's end, and so many elements in all the inputs.
TIMES, SHAPES_BEYOND, MOST_ELEMENTS = 20, 60, 200_000
_SPEC = re.compile(r"(\w+)\[(.*)\](?::(.+)\.\.(.+))?")


def shapes_of(dims: dict[str, tuple[int, int]], where: list[str]) -> Iterator[dict[str, int]]:
    """All of them, or else the corners and a sample."""
    spans, draws = [range(low, high + 1) for low, high in dims.values()], random.Random(1)
    points: Any = itertools.product(*spans)
    if math.prod(map(len, spans)) > MOST_SHAPES:
        sample = ([draws.choice(span) for span in spans] for _ in range(MOST_SHAPES))
        points = itertools.chain(itertools.product(*dims.values()), sample)
    named = (dict(zip(dims, point, strict=True)) for point in points)
    return (sizes for sizes in named if all(eval(rule, dict(sizes)) for rule in where))


def shapes_beyond(dims: dict[str, tuple[int, int]], where: list[str]) -> Iterator[dict[str, int]]:
    """Each dim alone at 1, just past its end and far past it, and then any of them together."""
    draws = random.Random(2)
    sizes = {dim: [1, high + 1, 2 * high + 1, TIMES * high] for dim, (_, high) in dims.items()}
    inside = list(itertools.islice(shapes_of(dims, where), MOST_SHAPES))
    yield from ({**draws.choice(inside), dim: size} for dim in dims for size in sizes[dim])
    for _ in range(SHAPES_BEYOND):
        yield {dim: draws.randint(1, high * draws.choice([1, 2, TIMES])) for dim, (_, high) in dims.items()}


def draw(spec: str, sizes: dict[str, int]) -> torch.Tensor:
    dtype, axes, low, high = _SPEC.fullmatch(spec).groups()
    shape = eval(f"[{axes}]", dict(sizes))
    bounds = low and (eval(low, dict(sizes)), eval(high, dict(sizes)))
    if dtype == "mask":
        return (torch.arange(shape[-1]) < torch.randint(shape[-1] + 1, (*shape[:-1], 1))).long()
    if dtype.startswith("int"):
        low, high = bounds or (0, 3)
        return torch.randint(low, high + 1, shape, dtype=getattr(torch, dtype))
    return (torch.empty(shape).uniform_(*bounds) if bounds else torch.randn(shape)).to(getattr(torch, dtype))


def agree(got: np.ndarray, expected: np.ndarray) -> bool:
    tolerance = 1e-2 if expected.dtype == np.float16 else 1e-4
    is_alike = (got.shape, got.dtype) == (expected.shape, expected.dtype)
    return is_alike and np.allclose(got, expected, tolerance, tolerance, equal_nan=True)


def sweep(file: str, graph: str) -> Counter[str]:
    names = runpy.run_path(file)
    case = names.get("case")
    build, specs, dims, where = (
        (case.module, case.inputs, case.dims, case.where)
        if case
        else (names["Model"], names["INPUTS"], names["DIMS"], [])
    )
    torch.manual_seed(0)  # The weights that everyshape gets from a class.
    build_state = torch.get_rng_state()
    session, counts = onnxruntime.InferenceSession(graph), Counter[str]()
    inside = ((sizes, "") for sizes in shapes_of(dims, where))
    beyond = ((sizes, " beyond") for sizes in shapes_beyond(dims, where))
    for number, (sizes, place) in enumerate(itertools.chain(inside, beyond)):
        shapes = [eval(f"[{_SPEC.fullmatch(spec)[2]}]", dict(sizes)) for spec in specs.values()]
        if place and (
            sum(map(math.prod, shapes)) > MOST_ELEMENTS or min(itertools.chain(*shapes), default=0) < 0
        ):
            continue
        torch.set_rng_state(build_state)
        model = build().eval()
        torch.manual_seed(number + 1)
        try:
            inputs = {name: draw(spec, sizes) for name, spec in specs.items()}
            outputs = tree_leaves(model(*(value.clone() for value in inputs.values())))
        except Exception:
            continue  # Outside the model's own domain.
        try:
            got = session.run(None, {each.name: inputs[each.name].numpy() for each in session.get_inputs()})
        except Exception:
            counts[f"raises{place}"] += 1
            continue
        expected = [torch.as_tensor(output).detach().numpy() for output in outputs]
        is_right = len(got) == len(expected) and all(map(agree, got, expected))
        counts[f"{'right' if is_right else 'wrong'}{place}"] += 1
    return counts


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    torch.set_num_threads(1)
    for line in sys.stdin:
        print(json.dumps(sweep(*line.rstrip("\n").split("\t"))), flush=True)
