"""The values that a narrow graph is to be given. It has room for those, and seldom for any others."""

from typing import Any, NamedTuple

import numpy as np

from everyshape.engine.binding import Binding
from everyshape.engine.graphs.base import Graph
from everyshape.search.recipes import Recipe, Values, free_inputs, step, values_of

# Normal draws mostly lie within the first. An example within the second, on both sides of 0, is like one, unless it
# stays below the third.
_NORMAL_BULK, NORMAL_REACH, _LEAST_NORMAL_PEAK = 3, 8, 1 / 8
# A quantiser that was calibrated on normal values reaches about this many deviations.
_CALIBRATED_DEVIATIONS = 4
# A calibration may cut this share of its range off the values that it has seen.
_CUT_OFF = 1 / 4


class Served(NamedTuple):
    """The `values` to draw. Normal draws are tried too where it `takes_normal`, and so with the script's example."""

    values: Values = ()
    takes_normal: bool = True
    takes_example: bool = True


def served_values(graph: Graph, binding: Binding) -> Served:
    """Like the first sample's, where those have a scale of their own. Else within what a quantiser can hold."""
    spec, recipes = graph.answers.spec, dict[str, Recipe]()
    takes_normal = takes_example = True
    if graph.answers.facts.has_input_hook or (graph.answers.reference.checked_graph and not spec.samples):
        return Served()
    calibrated = {binding.inputs.get(name): span for name, span in graph.described.calibrated.items()}
    for name, tensor in free_inputs(graph.signature).items():
        if "float" not in tensor.dtype or (tensor.has_range and name not in spec.inferred):
            continue
        real = spec.samples[0].get(name) if spec.samples else None
        low, high = _ends(real.array) if real else (0.0, 0.0)
        is_normal = -NORMAL_REACH < low < 0 < high < NORMAL_REACH and max(-low, high) > _LEAST_NORMAL_PEAK
        is_dummy = (
            is_normal or (low == high and low in (0, 1)) or (low >= 0 and high <= 1 and name in calibrated)
        )
        if name in calibrated and is_dummy:
            least, most = calibrated[name]
            slack = (most - least) * _CUT_OFF
            takes_example &= least - slack <= low and high <= most + slack
            recipes[name], takes_normal = _within(least, most), False
        elif not is_dummy:
            recipes[name] = (step("like", 0),)
            overlaps = low < _NORMAL_BULK and high > -_NORMAL_BULK and max(-low, high) > _LEAST_NORMAL_PEAK
            takes_normal &= overlaps and name not in calibrated
    return Served(values_of(recipes), takes_normal, takes_example)


def _ends(array: Any) -> tuple[float, float]:
    finite = array[np.isfinite(array)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _within(least: float, most: float) -> Recipe:
    spread = min(-least, most) / _CALIBRATED_DEVIATIONS
    if spread * NORMAL_REACH < max(-least, most):
        return (step("range", float(f"{least:.4g}"), float(f"{most:.4g}")),)
    return (step("scale", float(f"{spread:.4g}")),)
