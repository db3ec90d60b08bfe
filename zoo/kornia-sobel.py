"""Sobel's edge filter, which has no weights."""

from kornia.core import ImageSequential
from kornia.filters import Sobel

ImageSequential(Sobel()).to_onnx("model.onnx")
