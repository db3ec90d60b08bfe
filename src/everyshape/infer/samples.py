"""Read real inputs from files, and find the input that each of their tensors is for."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from everyshape.infer.draft import Draft, Leaf
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.search.probe import as_dtype
from everyshape.spec.errors import InputError
from everyshape.spec.files import users_path
from everyshape.spec.names import match_names

_LARGEST_BYTES = 2**30
_MOST_SAMPLES = 64


class Sample(NamedTuple):
    """One set of inputs, which need not be whole, and where it is from."""

    origin: str
    tensors: Tensors


def read_samples(paths: Sequence[Path], read_torch_file: Callable[[Path], list[Tensors]]) -> list[Sample]:
    """Raises InputError."""
    samples = []
    for path in paths:
        with users_path(path, "read"):
            if path.stat().st_size > _LARGEST_BYTES:
                raise InputError(f"the sample {path} is larger than {_LARGEST_BYTES // 2**30} GiB: crop it")
        try:
            samples += [Sample(str(path), tensors) for tensors in _read(path, read_torch_file)]
        except InputError:
            raise
        except (
            ValueError,
            TypeError,
            OSError,
            EOFError,
            zipfile.BadZipFile,
            LibraryError,
            WorkerLost,
        ) as error:
            raise InputError(
                f"cannot read the sample {path} ({error!s:.200}): save only tensors in it"
            ) from None
        if len(samples) > _MOST_SAMPLES:
            raise InputError(f"there may be {_MOST_SAMPLES} samples, and {path} makes more: choose some")
    for sample in (sample for sample in samples if not sample.tensors):
        raise InputError(f"the sample {sample.origin} holds no tensor")
    return samples


def bind_sample(sample: Sample, draft: Draft) -> Sample:
    """The sample under our paths and in our dtypes: by name, else by what it fits. Raises InputError."""
    aliases = {alias: path for path, leaf in draft.items() for alias in leaf.aliases}
    named = [name for name in sample.tensors if not name[:1].isdigit()]
    paths = {**match_names(named, list(draft)), **{name: aliases[name] for name in named if name in aliases}}
    bound: Tensors = {}
    for name, tensor in sorted(sample.tensors.items(), key=lambda item: item[0] not in paths):
        free = (
            [paths[name]]
            if name in paths
            else [path for path in draft if path not in [*bound, *paths.values()]]
        )
        fitting = {path: fitted for path in free if (fitted := _fitted(tensor, draft[path]))}
        if not fitting:
            takes = "; ".join(f"{path} is {_described(draft[path])}" for path in (free or list(draft))[:4])
            raise InputError(
                f"the sample {sample.origin} fits no input: its {name!r} is "
                f"{tensor.dtype}{list(tensor.array.shape)}, while {takes}"
            )
        path = min(fitting, key=lambda path: fitting[path].is_float != tensor.is_float)
        bound[path] = fitting[path]
    return Sample(sample.origin, {path: bound[path] for path in draft if path in bound})


def _read(path: Path, read_torch_file: Callable[[Path], list[Tensors]]) -> list[Tensors]:
    suffix = path.suffix.lower()
    if suffix in (".pt", ".pth"):
        return read_torch_file(path.absolute())
    arrays: Mapping[str, object]
    if suffix == ".safetensors":
        import safetensors
        import safetensors.numpy

        try:
            arrays = safetensors.numpy.load_file(path)
        except safetensors.SafetensorError as error:
            raise ValueError(error) from None
    elif suffix in (".npy", ".npz"):
        loaded = np.load(path)
        arrays = {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    else:
        raise InputError(f"cannot read the sample {path}: it must be a .npy, .npz, .pt or .safetensors file")
    return [{name: Tensor.of(array) for name, array in arrays.items()}]


def _fitted(tensor: Tensor, leaf: Leaf) -> Tensor | None:
    """The tensor as this input. It may lack the batch axis, and have a wider or a narrower dtype."""
    array = tensor.array[None] if tensor.array.ndim == len(leaf.axes) - 1 else tensor.array
    if array.dtype.kind not in "biuf" or array.ndim != len(leaf.axes):
        return None
    if any(not axis.dynamic and axis.size != size for axis, size in zip(leaf.axes, array.shape, strict=True)):
        return None
    with np.errstate(all="ignore"):
        cast = as_dtype(np.array(array, order="C"), leaf.dtype)
    return Tensor(leaf.dtype, cast) if "float" in leaf.dtype or np.array_equal(cast, array) else None


def _described(leaf: Leaf) -> str:
    axes = ((axis.dynamic.name or "any") if axis.dynamic else str(axis.size) for axis in leaf.axes)
    return f"{leaf.dtype}[{', '.join(axes)}]"
