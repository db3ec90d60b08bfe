"""What the host sends to a worker: calls of its service's methods. A fork server is told what to import first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

# In place of a method's name: a worker's first call names the module of `everyshape.worker` that has its `Service`.
USE_SERVICE = "use service"


class MethodCall(NamedTuple):
    """A call of a method of the worker's service."""

    method: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] | None = None


@dataclass(frozen=True)
class Preload:
    """What a fork server imports: a `module` of `everyshape.worker`, and other libraries that its workers will need.

    The service in the module `warm_up`, such as an exporter, then runs once.
    """

    module: str
    warm_up: str | None = None
    imports: tuple[str, ...] = ()

    def importing(self, imports: tuple[str, ...]) -> Preload:
        return Preload(self.module, self.warm_up, tuple(dict.fromkeys([*self.imports, *imports])))
