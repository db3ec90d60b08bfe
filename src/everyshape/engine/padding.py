"""The positions of an output that are padding, on whichever of its axes they lie."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from everyshape.engine.answers import Answer, Answers
from everyshape.search.probe import Probe
from everyshape.spec.case import ALL_OUTPUTS, masks_and_axis
from everyshape.spec.errors import InputError, hint
from everyshape.spec.trees import is_within


class Padding:
    """For each output in which the input spec leaves padding out: its masks, each with the axes that it covers."""

    def __init__(self, answers: Answers) -> None:
        self._inputs, example = answers.signature.inputs, answers.example
        self.axes: dict[str, list[tuple[str, list[int]]]] = {}
        parsed = {wanted: masks_and_axis(text) for wanted, text in answers.spec.ignore_padding.items()}
        for wanted, mask, axis in [(w, mask, axis) for w, (masks, axis) in parsed.items() for mask in masks]:
            names = [name for name in example.outputs if wanted == ALL_OUTPUTS or is_within(name, wanted)]
            if not names and example.outputs:
                raise InputError(f"the model has no output {wanted!r}: {hint(wanted, example.outputs)}")
            others = _with_other_lengths(answers, mask)
            for name in names:
                shape = example.outputs[name].array.shape
                axes = _token_axes(name, mask, example, others) if axis is None else [axis]
                if axes and all(_covers(example.inputs[mask].array.shape, shape, each) for each in axes):
                    self.axes.setdefault(name, []).append((mask, [each % len(shape) for each in axes]))
                elif wanted != ALL_OUTPUTS:
                    raise InputError(
                        f"output {name} has shape {shape}, which does not start like {mask}, "
                        f"{example.inputs[mask].array.shape}, or has no axis of its length: "
                        "ignore padding only in outputs that have a position for each token"
                    )

    def kept(self, name: str, answer: Answer) -> Any:
        """True, or the positions that are no padding. A longer mask also covers a cache, which comes first."""
        shape, kept = answer.outputs[name].array.shape, True
        for mask, axes in self.axes.get(name, ()):
            tokens = (answer.inputs[mask].array != 0) != self._inputs[mask].marks_padding
            for axis in (axis for axis in axes if _covers(tokens.shape, shape, axis) and not tokens.all()):
                lead, length = tokens.shape[:-1], shape[axis]
                spread = (*lead, *[1] * (axis - len(lead)), length, *[1] * (len(shape) - axis - 1))
                kept = kept & np.broadcast_to(tokens[..., tokens.shape[-1] - length :].reshape(spread), shape)
        return kept


def _covers(mask: Sequence[int], shape: Sequence[int], axis: int) -> bool:
    lead = tuple(mask[:-1])
    is_axis = bool(mask) and -len(shape) <= axis < len(shape) and axis % len(shape) >= len(lead)
    return is_axis and tuple(shape[: len(lead)]) == lead and shape[axis] <= mask[-1]


def _with_other_lengths(answers: Answers, mask: str) -> list[Answer]:
    """An answer for each dim of the mask's last axis. Moved together, one could stay at the end of its range."""
    dims = [name for axis in answers.signature.inputs[mask].shape[-1:] for name in axis.names]
    return [answer for dim in dims if (answer := _with_another_size(answers, dim))]


def _with_another_size(answers: Answers, dim: str) -> Answer | None:
    domain, example = answers.signature.domain, answers.signature.example
    for change in (1, -1, 8, 16, 32):
        point = domain.nearest({**example, dim: example[dim] + change})
        if point and point != example and (answer := answers.at(Probe.at(point, answers.seed))).outputs:
            return answer
    return None


def _token_axes(name: str, mask: str, example: Answer, others: Sequence[Answer]) -> list[int]:
    """The axes that grow with the mask and are as long as it or as an input, else the first that has its length."""
    shape, of_mask = example.outputs[name].array.shape, example.inputs[mask].array.shape
    axes = range(max(len(of_mask) - 1, 0), len(shape))
    alike = [each for each in others if name in each.outputs and each.outputs[name].array.ndim == len(shape)]
    if not alike:
        return [axis for axis in axes if shape[axis] == of_mask[-1]][:1]

    def follows_an_input(axis: int, other: Answer) -> bool:
        sizes = shape[axis], other.outputs[name].array.shape[axis]
        return sizes[0] != sizes[1] and sizes in _lengths(example.inputs, other.inputs)

    return [axis for axis in axes if any(follows_an_input(axis, other) for other in alike)]


def _lengths(one: Mapping[str, Any], other: Mapping[str, Any]) -> set[tuple[int, int]]:
    return {pair for name in one for pair in zip(one[name].array.shape, other[name].array.shape, strict=True)}
