"""Convolution with a kernel whose size is dynamic, exported as one real Conv node."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Union

import torch

from ._helpers import Size, along, check_size, has_batch, known, per_axis, positions
from .windows import unfold, window_counts

_Ints = Union[int, Sequence[int]]
_NATIVE: dict[int, Callable[..., torch.Tensor]] = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}
# Old versions of torch cannot set the sizes of a traced value.
_CAN_SET_SIZES = hasattr(torch._C.TensorType, "with_sizes")


def conv1d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: _Ints = 1,
    padding: _Ints | str = 0,
    dilation: _Ints = 1,
    groups: int = 1,
) -> torch.Tensor:
    """F.conv1d. The kernel's size may be dynamic; stride, padding, dilation and groups are constants."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: _Ints = 1,
    padding: _Ints | str = 0,
    dilation: _Ints = 1,
    groups: int = 1,
) -> torch.Tensor:
    """F.conv2d. The kernel's size may be dynamic; stride, padding, dilation and groups are constants."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: _Ints = 1,
    padding: _Ints | str = 0,
    dilation: _Ints = 1,
    groups: int = 1,
) -> torch.Tensor:
    """F.conv3d. The kernel's size may be dynamic; stride, padding, dilation and groups are constants."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups)


# torch's convolution does not flip the kernel, so it is a cross-correlation already.
correlate2d = conv2d


def grouped_conv(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: _Ints = 1,
    padding: _Ints = 0,
    dilation: _Ints = 1,
    groups: Size = 1,
) -> torch.Tensor:
    """F.convNd as a matrix product of windows, so that `groups` may be dynamic, as with a kernel for each sample."""
    filters, _, *kernel = weight.shape
    if not has_batch(input, len(kernel)):
        return grouped_conv(input.unsqueeze(0), weight, bias, stride, padding, dilation, groups)[0]
    check_size("groups", groups, 1)
    columns, terms = unfold(input, kernel, dilation, padding, stride), math.prod(weight.shape[1:])
    columns = columns.reshape(input.shape[0], groups, terms, columns.shape[2])
    stops = window_counts(list(input.shape[2:]), kernel, dilation, padding, stride)
    output = (weight.reshape(groups, -1, terms) @ columns).reshape(input.shape[0], filters, *stops)
    return output if bias is None else output + along(bias, output, 1)


def _convolve(
    spatial: int,
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: _Ints,
    padding: _Ints | str,
    dilation: _Ints,
    groups: int,
) -> torch.Tensor:
    if not has_batch(input, spatial):
        return _convolve(spatial, input.unsqueeze(0), weight, bias, stride, padding, dilation, groups)[0]
    if weight.dim() != spatial + 2:
        raise ValueError(f"weight must have {spatial + 2} dims, not {weight.dim()}")
    strides = _constants("stride", stride, spatial, 1)
    dilations = _constants("dilation", dilation, spatial, 1)
    if isinstance(padding, str):
        input, padding = _pad_by_name(input, weight, padding, strides, dilations), 0
    pads = _constants("padding", padding, spatial, 0)
    # The channel count is the usual value, and it arrives as a traced size even where it is static.
    (groups,) = (int(count) for count in per_axis("groups", groups, 1, 1))
    if _in_torchscript_export():
        options = (strides, pads, dilations, groups)
        output: torch.Tensor = _ConvNode.apply(input, weight, *options)  # type: ignore[no-untyped-call]
        if not _CAN_SET_SIZES:  # torch 1.8 forgets the traced sizes after a Reshape.
            output = output.reshape(output.shape)
        return output if bias is None else output + bias.reshape([-1] + [1] * spatial)
    if not known(*weight.shape[2:]) and any(pad > 0 and step > 1 for pad, step in zip(pads, strides)):
        input, pads = _pad_to_whole_strides(input, weight, strides, pads, dilations), (0,) * spatial
    return _NATIVE[spatial](input, weight, bias, strides, pads, dilations, groups)


def _in_torchscript_export() -> bool:
    tracing: bool = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return tracing and torch.onnx.is_in_onnx_export()


def _constants(name: str, values: _Ints, spatial: int, least: int) -> tuple[int, ...]:
    sizes = per_axis(name, values, spatial, least)
    if not known(*sizes):
        raise TypeError(
            f"{name} is a constant in ONNX and cannot come from a size. "
            "Use padding='same' or F.pad for dynamic padding, and int(...) for a size that never changes"
        )
    return tuple(sizes)


def _pad_by_name(
    input: torch.Tensor, weight: torch.Tensor, name: str, strides: Sequence[int], dilations: Sequence[int]
) -> torch.Tensor:
    if name == "valid":
        return input
    if name != "same":
        raise ValueError(f"padding must be 'same', 'valid' or integers, not {name!r}")
    if any(stride != 1 for stride in strides):
        raise ValueError("padding='same' needs a stride of 1")
    totals = [dilation * (taps - 1) for dilation, taps in zip(dilations, weight.shape[2:])]
    pads = [side for total in reversed(totals) for side in (total // 2, (total + 1) // 2)]
    return torch.nn.functional.pad(input, pads, value=0)


def _pad_to_whole_strides(
    input: torch.Tensor,
    weight: torch.Tensor,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
) -> torch.Tensor:
    """Pad, and drop the end that no window reaches, so that the output size is an exact quotient.

    dynamo rewrites that size as (length - kernel) // stride + constant and truncates the division, which
    is off by one where the kernel fits only thanks to the padding.
    """
    input = torch.nn.functional.pad(input, [pad for pad in reversed(pads) for _ in range(2)], value=0)
    for axis, (stride, dilation) in enumerate(zip(strides, dilations), 2):
        length, span = input.shape[axis], dilation * (weight.shape[axis] - 1) + 1
        input = input.index_select(axis, positions(length - (length - span) % stride, input))
    return input


class _ConvNode(torch.autograd.Function):
    """The TorchScript exporter insists on writing `kernel_shape`, an attribute that ONNX makes optional."""

    @staticmethod
    def forward(ctx: Any, input: torch.Tensor, weight: torch.Tensor, *options: Any) -> torch.Tensor:
        return _NATIVE[len(options[0])](input, weight, None, *options)

    @staticmethod
    def symbolic(
        graph: Any, input: Any, weight: Any, strides: Any, pads: Any, dilations: Any, groups: int
    ) -> Any:
        output = graph.op(
            "Conv", input, weight, strides_i=strides, pads_i=pads * 2, dilations_i=dilations, group_i=groups
        )
        # Left alone, the output keeps the sizes that were traced, and later code is folded against them.
        if _CAN_SET_SIZES:
            filters = (weight.type().varyingSizes() or [None])[0]
            output.setType(input.type().with_sizes([None, filters] + [None] * len(strides)))
        return output
