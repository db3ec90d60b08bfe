"""Find the place in a model at which a remedy acts, and log what it changed there."""

from __future__ import annotations

import inspect
import logging
import traceback
from collections.abc import Collection, Mapping, Sequence
from types import CodeType

from everyshape.protocol.repair import LOGGER, Change
from everyshape.sources.shipped import PACKAGE
from everyshape.sources.user_code import is_model_code
from everyshape.spec.errors import hint

# In place of a function, for a model that is made of torch's layers alone.
_TORCH_LAYERS = "torch.nn"
_WORKAROUNDS = str(PACKAGE / "workarounds")
# The frames above this module's are the script that exports, and no part of the model.
_EXPORTING = "everyshape.remedies.base"

logger = logging.getLogger(LOGGER)


def function_name(code: CodeType) -> str:
    """The name of the outermost function that some code is in. Unlike a line, it survives most edits."""
    return str(getattr(code, "co_qualname", code.co_name)).partition(".<locals>")[0]


def is_rewritable(file: str) -> bool:
    return is_model_code(file) and not file.startswith(_WORKAROUNDS)


def log_change(change: Change) -> None:
    logger.info("%s", change)


class Sites:
    """For each name of a change, the functions in which a remedy makes it. With none, it makes every change."""

    def __init__(self, remedy: str, wanted: Mapping[str, Sequence[str]], known: Collection[str]) -> None:
        for name in wanted:
            if name not in known:
                raise TypeError(f"{remedy} cannot change {name!r}: {hint(name, known)}")
        self._remedy, self.wanted = remedy, wanted
        self._made: set[Change] = set()

    def here(self, name: str) -> Change | None:
        """The change at the model's line that is running, if it is wanted."""
        if self.wanted and name not in self.wanted:
            return None
        change = Change(self._remedy, name, _TORCH_LAYERS)
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            file = frame.f_code.co_filename
            if frame.f_globals.get("__name__") == _EXPORTING:
                break
            if is_rewritable(file):
                change = Change(self._remedy, name, function_name(frame.f_code), file, line)
                break
        return change if not self.wanted or change.function in self.wanted[name] else None

    def made(self, change: Change) -> None:
        if change not in self._made:
            self._made.add(change)
            log_change(change)

    def require_all_made(self) -> None:
        """Raises LookupError where the model is no longer the one that the remedy was chosen for."""
        made = {(change.name, change.function) for change in self._made}
        for name, functions in self.wanted.items():
            for function in functions:
                if (name, function) not in made:
                    raise LookupError(
                        f"{self._remedy} met no {name} to change in {function}: run `everyshape fix` again"
                    )
