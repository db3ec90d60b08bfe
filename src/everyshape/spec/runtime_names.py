"""How a runtime, its version and the tools before it are written in flags, file names and URLs."""

from __future__ import annotations

from typing import NamedTuple

DEFAULT_RUNTIME = "ort-cpu"


class Deployment(NamedTuple):
    """A runtime, and the tools that a graph goes through before it, in order."""

    runtime: str = DEFAULT_RUNTIME
    after: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Deployment:
        """Read a flag's value, such as `onnxslim+fp16+ort-web`."""
        *tools, runtime = text.split("+")
        return cls(runtime, tuple(tools))

    def __str__(self) -> str:
        return "+".join([*self.after, self.runtime])


DEFAULT_DEPLOYMENT = Deployment()


def split_runtime(name: str) -> tuple[str, str | None]:
    """The kind and the version in a name such as `ort-cpu@1.20`. The version is None where there is no @."""
    kind, at, version = name.partition("@")
    return kind, version if at else None
