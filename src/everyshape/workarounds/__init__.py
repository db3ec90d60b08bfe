"""Drop-in functions that stay right in an ONNX graph with dynamic shapes. See docs/workarounds.md."""

from .convolution import conv1d, conv2d, conv3d, correlate2d
from .padding import pad_to_multiple
from .pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
)
from .resizing import interpolate_nearest
from .rolling import roll
from .sizes import ceil_divide, floor_divide, remainder
from .squeezing import squeeze
from .windows import fold, sliding_windows, unfold

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "ceil_divide",
    "conv1d",
    "conv2d",
    "conv3d",
    "correlate2d",
    "floor_divide",
    "fold",
    "interpolate_nearest",
    "pad_to_multiple",
    "remainder",
    "roll",
    "sliding_windows",
    "squeeze",
    "unfold",
]
