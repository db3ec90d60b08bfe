"""The interface of a model source."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from everyshape.spec.case import Case, Workaround
from everyshape.spec.signature import Signature


@dataclass(frozen=True)
class ModelCode:
    """A source's live objects: a module or what builds one, its hook for inputs, and its workarounds by name.

    `changed` are the attributes of modules and classes that loading it has set, each as its owner and its name.
    """

    model: Any
    input_hook: Callable[[dict[str, Any], dict[str, int]], Any] | None = None
    workarounds: Mapping[str, Workaround] = field(default_factory=dict)
    changed: Sequence[tuple[Any, str]] = ()


@dataclass(frozen=True)
class StandaloneCode:
    """Python source that gets at a model without everyshape. It may use `sys`, `torch` and the folder `HERE`.

    `code` defines what the other texts name: the `model`, and a workaround's `variant` and `patch`.
    """

    code: str
    model: str
    variant: str | None = None
    patch: str | None = None
    # Files to put beside the script, by their names there.
    files: Mapping[str, Path] = field(default_factory=dict)


class ModelSource(abc.ABC):
    """Where a model comes from. Each kind is a frozen dataclass of plain values, since it is sent to workers."""

    @property
    @abc.abstractmethod
    def home(self) -> str:
        """Where it lives on this machine, which tells two models of one name apart."""

    @property
    def imports(self) -> tuple[str, ...]:
        """Libraries that `load` needs, and that are slow enough for a fork server to import them beforehand."""
        return ()

    @abc.abstractmethod
    def load(self) -> ModelCode:
        """Import the model's code. Only a worker calls this. Raises InputError."""

    @abc.abstractmethod
    def standalone(self, case: Case | None, variant: str) -> StandaloneCode:
        """The model's part of a reproducer."""

    def whole_text(self) -> str | None:
        """Text that, with the installed packages, is known to settle all that the model does.

        Results are cached only where there is one. Code in general can read any file, module or variable.
        """
        return None


@dataclass(frozen=True)
class ModelSpec:
    """All that a worker needs to build one variant of a model, and to call it."""

    source: ModelSource
    variant: str
    signature: Signature
    constants: dict[str, Any]
    ignore: list[str]
    # Whether it is known to draw noise, which is then fixed wherever it runs.
    draws: bool = False
