"""The dynamo exporter, given only names through `dynamic_axes=`, as most users call it."""

from __future__ import annotations

from typing import Any

from everyshape.worker.exporters import dynamo


class Service(dynamo.Service):
    def declare_dims(self) -> dict[str, Any]:
        return {"dynamic_axes": self.dynamic_axes()}

    def describe_arguments(self) -> str:
        return f"dynamic_axes={self.dynamic_axes()!r}, dynamo=True"
