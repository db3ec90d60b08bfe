"""A probe: the sizes, seed and mask contents from which one set of inputs can be made again."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from everyshape.protocol.dry_run import Blank, DryInputs
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.search.recipes import BEYOND, EMPTY_ROW, LOOSE, Values, apply, origin, values_of, widest
from everyshape.search.structure import with_structure
from everyshape.spec.errors import InputError
from everyshape.spec.expression import Sizes
from everyshape.spec.signature import Signature
from everyshape.spec.tensors import TensorSpec

Shape = tuple[tuple[str, int], ...]
# For each mask input, a pattern per row, repeated as needed: "full", "empty", "right:N" or "left:N" padded.
Masks = tuple[tuple[str, tuple[str, ...]], ...]

# The patterns that every mask gets at the export shape.
MASK_ROWS = (("right:1", "full"), ("left:1", "full"), ("full", "empty"), ("empty",))
_ROW = re.compile(r"full|empty|(left|right):\d{1,9}")
# It takes this many rows to tell one column's spread from the others'. A value moves by up to the second of itself.
_FEWEST_ROWS, _MOST_MOVED = 4, 1 / 4
# A bfloat16 is the upper half of a float32.
_BFLOAT16_BITS = np.uint32(0xFFFF0000)


@dataclass(frozen=True)
class Probe:
    """The recipe for one set of inputs: its sizes, its seed, the rows of its masks, and any recipes for values."""

    shape: Shape
    seed: int = 0
    masks: Masks = ()
    values: Values = ()

    @classmethod
    def at(
        cls,
        sizes: Sizes,
        seed: int = 0,
        masks: Mapping[str, Sequence[str]] | None = None,
        values: Mapping[str, Sequence[str]] | None = None,
    ) -> "Probe":
        rows = tuple((name, tuple(rows)) for name, rows in (masks or {}).items() if set(rows) - {"full"})
        for _, patterns in rows:
            for row in patterns:
                if not _ROW.fullmatch(row):
                    raise InputError(f"unknown mask row {row!r}: write full, empty, left:N or right:N")
        return cls(tuple(sizes.items()), seed, rows, values_of(values))

    @classmethod
    def replaying(cls, sizes: Sizes, contents: Mapping[str, Any] | None) -> "Probe":
        """The probe that a result stored, as its counterexample and `contents()`."""
        contents = contents or {}
        return cls.at(sizes, abs(contents.get("seed", 0)), contents.get("masks"), contents.get("values"))

    @property
    def sizes(self) -> dict[str, int]:
        return dict(self.shape)

    def resized(self, sizes: Sizes) -> "Probe":
        return replace(self, shape=tuple((name, sizes[name]) for name, _ in self.shape))

    def contents(self) -> dict[str, Any]:
        """What replays this probe, given its sizes."""
        contents = {"seed": self.seed, "masks": {name: list(rows) for name, rows in self.masks}}
        if self.values:
            contents["values"] = {name: list(recipe) for name, recipe in self.values}
        return contents


def mask_rows(signature: Signature, rows: Sequence[str]) -> dict[str, list[str]]:
    """These rows for each mask, with a full one in place of any kind that does not occur in it."""
    return {
        name: [row if row.partition(":")[0] in tensor.rows else "full" for row in rows]
        for name, tensor in signature.inputs.items()
        if tensor.is_mask
    }


def make_inputs(signature: Signature, probe: Probe, samples: Sequence[Tensors] = ()) -> Tensors:
    sizes, masks = probe.sizes, dict(probe.masks)
    rng = np.random.default_rng([probe.seed, *sizes.values()])
    drawn = {
        name: _draw(tensor, sizes, rng, masks.get(name, ())) for name, tensor in signature.inputs.items()
    }
    copied = [name for name, tensor in signature.inputs.items() if "example" in tensor.traits]
    drawn.update({name: tiled(samples[0][name].array, drawn[name].shape) for name in copied if samples})
    # A real sample has its structure already.
    is_whole = False
    if (number := origin(probe.values, "sample")) is not None:
        drawn.update(_from_sample(signature, sizes, _sample(samples, number)))
        is_whole = all(drawn[name] is tensor.array for name, tensor in samples[number].items())
    for index, (name, tensor) in enumerate(signature.inputs.items()):
        recipe = dict(probe.values).get(name, ())
        if recipe and tensor.is_mask and EMPTY_ROW in recipe:
            drawn[name] = _draw(tensor, sizes, rng, ("empty", "full"))
        elif recipe:
            # A generator of its own, so that one input's recipe never changes another input.
            seeds = [int(text.partition(":")[2]) for text in recipe if text.startswith("seed:")]
            own = np.random.default_rng([probe.seed, index, *seeds, len(seeds), *sizes.values()])
            start = _draw(tensor, sizes, own, ()) if seeds else drawn[name]
            for number in (int(text.partition(":")[2]) for text in recipe if text.startswith("like:")):
                if real := _sample(samples, number).get(name):
                    start = _like(real.array, tensor, sizes, own)
            drawn[name] = as_dtype(apply(recipe, start, tensor, sizes, own), tensor.dtype)
        if LOOSE not in recipe and BEYOND not in recipe and (recipe or not is_whole):
            drawn[name] = with_structure(drawn[name], tensor, sizes, [probe.seed, index])
    return {name: Tensor(signature.inputs[name].dtype, array) for name, array in drawn.items()}


def make_dry_inputs(signature: Signature, probe: Probe, most_known: int) -> DryInputs:
    """Inputs without values, but for scalars and those of up to `most_known` integers."""
    sizes, inputs = probe.sizes, DryInputs()
    for name, tensor in signature.inputs.items():
        inputs[name] = Blank(tensor.dtype, shape := tensor.shape_at(sizes))
        if not shape or ("float" not in tensor.dtype and math.prod(shape) <= most_known):
            inputs[name] = Tensor(tensor.dtype, draw(tensor, sizes, probe.seed))
    return inputs


def draw(tensor: TensorSpec, sizes: Sizes, seed: int = 0) -> Any:
    """Plain values for one input alone."""
    values = _draw(tensor, sizes, np.random.default_rng([seed, *sizes.values()]), ())
    return with_structure(values, tensor, sizes, [seed])


def tiled(array: Any, shape: Sequence[int]) -> Any:
    """An array cropped or repeated along each axis."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    return np.asarray(array[np.ix_(*(np.arange(a) % b for a, b in zip(shape, array.shape, strict=True)))])


def total_bytes(tensors: Iterable[Tensor]) -> int:
    return sum(int(tensor.array.nbytes) for tensor in tensors)


def _sample(samples: Sequence[Tensors], number: int) -> Tensors:
    if number >= len(samples):
        raise InputError(f"there is no sample {number}: give the same --samples as before")
    return samples[number]


def _like(real: Any, tensor: TensorSpec, sizes: Sizes, rng: np.random.Generator) -> Any:
    """Real values, each moved by about the spread of its column, and by no more than a share of itself."""
    real = np.nan_to_num(real.astype(np.float64), posinf=0, neginf=0)
    dynamic = tuple(index for index, axis in enumerate(tensor.shape) if axis.names)
    has_rows = math.prod(real.shape[index] for index in dynamic) >= _FEWEST_ROWS
    spread = real.std(dynamic if has_rows else None, keepdims=True)
    reach = np.minimum(np.where(spread > 0, spread, np.inf), np.abs(real) * _MOST_MOVED)
    shape = tensor.shape_at(sizes)
    values = tiled(real, shape) + tiled(reach, shape) * rng.uniform(-1, 1, shape)
    return values.clip(real.min(), real.max()) if real.size > 1 and real.min() < real.max() else values


def _from_sample(signature: Signature, sizes: Sizes, sample: Tensors) -> dict[str, Any]:
    """A sample's inputs at these sizes. If it must be resized, masks and positions are left out, to be drawn."""
    specs = {name: signature.inputs[name] for name in sample}
    if all(sample[name].array.shape == tensor.shape_at(sizes) for name, tensor in specs.items()):
        return {name: tensor.array for name, tensor in sample.items()}
    resized = {}
    for name, tensor in specs.items():
        if not tensor.is_structured:
            array = tiled(sample[name].array, tensor.shape_at(sizes))
            if tensor.has_range and tensor.integers:
                array = np.asarray(array.clip(*(end(sizes) for end in tensor.integers)))
            resized[name] = array
    return resized


def _draw(tensor: TensorSpec, sizes: Sizes, rng: np.random.Generator, rows: Sequence[str]) -> Any:
    shape = tensor.shape_at(sizes)
    if tensor.is_mask:
        return as_dtype(_mask(shape, rows) != tensor.marks_padding, tensor.dtype)
    if tensor.first:
        return as_dtype(np.zeros(shape, np.int64) + tensor.first(sizes) + np.arange(shape[-1]), tensor.dtype)
    if tensor.dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if tensor.choices:
        return np.asarray(
            rng.choice(tensor.choices[: 1 if math.prod(shape) == 1 else None], shape), tensor.dtype
        )
    if tensor.integers:
        low, high = (end(sizes) for end in tensor.integers)
        return np.asarray(rng.integers(low, high, shape, widest(tensor), endpoint=True)).astype(tensor.dtype)
    if tensor.floats:
        values = np.asarray(rng.uniform(*tensor.floats, shape))
    else:
        values = np.asarray(
            rng.standard_normal(shape, np.float64 if tensor.dtype == "float64" else np.float32)
        )
    return as_dtype(values, tensor.dtype)


def as_dtype(values: Any, dtype: str) -> Any:
    if dtype == "bfloat16":
        return np.asarray(values.astype(np.float32).view(np.uint32) & _BFLOAT16_BITS).view(np.float32)
    return values.astype(dtype, copy=False)


def _mask(shape: tuple[int, ...], patterns: Sequence[str]) -> Any:
    mask = np.ones(shape, np.int64)
    if not mask.size:
        return mask
    length = shape[-1]
    for index, pattern in enumerate(patterns):
        side, _, amount = pattern.partition(":")
        padded = length if side == "empty" else min(int(amount or 0), length - 1)
        columns = slice(length - padded, None) if side == "right" else slice(padded)
        mask.reshape(-1, length)[index :: len(patterns), columns] = 0
    return mask
