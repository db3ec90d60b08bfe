"""Drop-in functions that stay right in an ONNX graph with dynamic shapes. See docs/workarounds.md."""

from .arithmetic import cdist, cumprod, einsum, instance_norm, layer_norm, scaled_dot_product_attention
from .convolution import conv1d, conv2d, conv3d, correlate2d, grouped_conv
from .indexing import (
    embedding_bag,
    index_add,
    max_unpool2d,
    pad_to_multiple,
    quantile,
    roll,
    scatter_mean,
    searchsorted,
    squeeze,
)
from .interpolation import affine_grid, interpolate, interpolate_nearest, linspace
from .pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
)
from .sizes import ceil_divide, floor_divide, remainder
from .windows import fold, istft, sliding_windows, unfold

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "affine_grid",
    "cdist",
    "ceil_divide",
    "conv1d",
    "conv2d",
    "conv3d",
    "correlate2d",
    "cumprod",
    "einsum",
    "embedding_bag",
    "floor_divide",
    "fold",
    "grouped_conv",
    "index_add",
    "instance_norm",
    "interpolate",
    "interpolate_nearest",
    "istft",
    "layer_norm",
    "linspace",
    "max_unpool2d",
    "pad_to_multiple",
    "quantile",
    "remainder",
    "roll",
    "scaled_dot_product_attention",
    "scatter_mean",
    "searchsorted",
    "sliding_windows",
    "squeeze",
    "unfold",
]
