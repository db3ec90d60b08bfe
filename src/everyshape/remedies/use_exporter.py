"""Export with the other exporter."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import onnx

from everyshape.remedies.base import Call, Export, Remedy
from everyshape.remedies.layout import Input, declared

_OF_BOTH = ("input_names", "output_names", "opset_version")


class UseExporter(Remedy):
    """The `exporter` is "dynamo" or "torchscript". It gets the call's names and opset, and these `options`.

    A call of that very exporter keeps all of its arguments.
    """

    def __init__(self, exporter: str, inputs: Sequence[Input], **options: Any) -> None:
        if exporter not in ("dynamo", "torchscript"):
            raise ValueError(f"the exporter must be 'dynamo' or 'torchscript', not {exporter!r}")
        self._is_dynamo, self._inputs, self._options = exporter == "dynamo", inputs, options

    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
        if call.is_dynamo == self._is_dynamo:
            return proceed(call.with_options(**self._options))
        kept = {name: value for name, value in call.options.items() if name in _OF_BOTH}
        options = {**kept, "dynamo": self._is_dynamo, **self._options}
        return proceed(
            declared(dataclasses.replace(call, options=options, is_dynamo=self._is_dynamo), self._inputs)
        )
