"""Read real inputs from files, and find the input that each of their tensors is for."""

import contextlib
import functools
import io
import math
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from everyshape.infer.draft import Draft, Leaf
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.search.probe import as_dtype
from everyshape.spec.errors import InputError
from everyshape.spec.files import users_path
from everyshape.spec.names import match_names
from everyshape.spec.samples import check_sample_bytes, check_sample_shapes, unfit_sample

_MOST_SAMPLES = 64
_LONGEST_HEADER = 2**14


class Sample(NamedTuple):
    """One set of inputs, which need not be whole, and where it is from."""

    origin: str
    tensors: Tensors


def read_samples(paths: Sequence[Path], read_torch_file: Callable[[Path], list[Tensors]]) -> list[Sample]:
    """Raises InputError."""
    samples = []
    for path in paths:
        with users_path(path, "read"):
            check_sample_bytes(path, path.stat().st_size)
        try:
            samples += [Sample(str(path), tensors) for tensors in _read(path, read_torch_file)]
        except InputError:
            raise
        except Exception as error:  # A damaged file makes its readers raise errors of any kind.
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
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_sample_bytes(path, _expanded(archive))
        return read_torch_file(path.absolute())
    arrays: Mapping[str, Any]
    if suffix == ".safetensors":
        import safetensors.numpy

        # It holds each shape to the size of the file before it reads.
        arrays = safetensors.numpy.load_file(path)
    elif suffix in (".npy", ".npz"):
        arrays = _read_numpy(path)
    else:
        raise InputError(f"cannot read the sample {path}: it must be a .npy, .npz, .pt or .safetensors file")
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
            raise unfit_sample(path, name, array.dtype.name)
    check_sample_shapes(path, [(array.shape, array.itemsize) for array in arrays.values()])
    return [{name: Tensor.of(array) for name, array in arrays.items()}]


def _read_numpy(path: Path) -> dict[str, Any]:
    """Every header is read before any array, since numpy allocates whatever one declares."""
    with path.open("rb") as file:
        is_array = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
    with contextlib.ExitStack() as stack:
        openers: dict[str, Callable[[], IO[bytes]]] = {path.stem: lambda: path.open("rb")}
        held = path.stat().st_size
        if not is_array:
            archive = stack.enter_context(zipfile.ZipFile(path))
            held = _expanded(archive)
            openers = {n.removesuffix(".npy"): functools.partial(archive.open, n) for n in archive.namelist()}
        declared = [_declared(opener) for opener in openers.values()]
        check_sample_shapes(path, declared)
        if sum(math.prod(shape) * item for shape, item in declared) > held:
            raise ValueError("it holds less than its header declares")
        return {
            name: np.lib.format.read_array(stack.enter_context(opener())) for name, opener in openers.items()
        }


def _expanded(archive: zipfile.ZipFile) -> int:
    return sum(member.file_size for member in archive.infolist())


def _declared(opener: Callable[[], IO[bytes]]) -> tuple[Sequence[int], int]:
    """The shape in an array's header, and the bytes of each element."""
    with opener() as file:
        # A header gives its own length too, so only so much is read.
        start = io.BytesIO(file.read(_LONGEST_HEADER))
    is_first = np.lib.format.read_magic(start) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(start)
    return shape, dtype.itemsize


def _fitted(tensor: Tensor, leaf: Leaf) -> Tensor | None:
    """The tensor as this input. It may lack the batch axis, and have a wider or a narrower dtype."""
    array = tensor.array[None] if tensor.array.ndim == len(leaf.axes) - 1 else tensor.array
    if array.ndim != len(leaf.axes):
        return None
    if any(not axis.dynamic and axis.size != size for axis, size in zip(leaf.axes, array.shape, strict=True)):
        return None
    with np.errstate(all="ignore"):
        cast = as_dtype(np.array(array, order="C"), leaf.dtype)
    return Tensor(leaf.dtype, cast) if "float" in leaf.dtype or np.array_equal(cast, array) else None


def _described(leaf: Leaf) -> str:
    axes = ((axis.dynamic.name or "any") if axis.dynamic else str(axis.size) for axis in leaf.axes)
    return f"{leaf.dtype}[{', '.join(axes)}]"
