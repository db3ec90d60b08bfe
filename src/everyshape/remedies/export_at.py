"""Export at another shape."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from everyshape.remedies.base import Call, Export, Remedy
from everyshape.remedies.layout import Input, resized


class ExportAt(Remedy):
    """The example is cropped or tiled to these `sizes`, where it takes the branches that suit every shape."""

    def __init__(self, inputs: Sequence[Input], /, **sizes: int) -> None:
        self._inputs, self._sizes = inputs, sizes

    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
        return proceed(resized(call, self._inputs, self._sizes))
