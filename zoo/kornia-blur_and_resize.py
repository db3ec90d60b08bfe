"""A Gaussian blur and a resize to 224 x 224, which have no weights."""

from kornia.core import ImageSequential
from kornia.filters import GaussianBlur2d
from kornia.geometry import Resize

ImageSequential(GaussianBlur2d((5, 5), (1.5, 1.5)), Resize((224, 224))).to_onnx("model.onnx")
