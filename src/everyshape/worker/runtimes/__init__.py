"""One file per runtime. Each has a `Service` derived from `Runtime`, and an entry in stacks.toml."""

from __future__ import annotations

import abc
from typing import Any

from everyshape.protocol import Tensor


class Runtime(abc.ABC):
    """Wrap calls into the library in `library_call()`: only errors raised there become verdicts."""

    def configure(self, options: dict[str, Any], threads: int) -> None:
        self.options, self.threads = options, threads

    def why_unusable(self) -> str | None:
        """A reason to skip this runtime on this machine."""
        return None

    @abc.abstractmethod
    def load(self, path: str, example: dict[str, Tensor]) -> dict[str, Any]:
        """Get ready to run a graph. The answer may have `notes`, a `provider_share`, or a reason to `skip`."""

    @abc.abstractmethod
    def run(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        """The graph's outputs, in its order."""
