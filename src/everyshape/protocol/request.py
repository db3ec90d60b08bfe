"""The base of all requests, and those that manage workers themselves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from typing_extensions import Self

Reply = TypeVar("Reply")
_Service = TypeVar("_Service")


class Request(Generic[Reply]):
    """A message to a worker. Its type argument is the type of the reply, which mypy holds both sides to.

    The host sends it with `worker.call(request)`. In the worker, the method decorated with its `handler` answers.
    """

    @classmethod
    def handler(cls, method: Callable[[_Service, Self], Reply]) -> Callable[[_Service, Self], Reply]:
        vars(method)["handles"] = cls
        return method


@dataclass(frozen=True)
class UseService(Request[None]):
    """A worker's first request: have the `Service` class of this module of `everyshape.worker` answer the rest."""

    module: str


@dataclass(frozen=True)
class Preload(Request["str | None"]):
    """A fork server's first request: import a module of `everyshape.worker`, and have `warm_up` export once.

    `imports` are other libraries that its workers will need.

    The reply says why this process cannot be forked, or is None where it can.
    """

    module: str
    warm_up: str | None = None
    imports: tuple[str, ...] = ()

    def importing(self, imports: tuple[str, ...]) -> Preload:
        return Preload(self.module, self.warm_up, tuple(dict.fromkeys([*self.imports, *imports])))


@dataclass(frozen=True)
class ForkWorker(Request[int]):
    """Fork a worker, whose connection and log follow as descriptors. The reply is its process id."""


@dataclass(frozen=True)
class ReapWorker(Request[int]):
    """Kill a forked worker. The reply is its exit code."""

    pid: int
