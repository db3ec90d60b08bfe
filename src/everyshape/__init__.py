"""Differential conformance testing of PyTorch-to-ONNX exports with dynamic shapes."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from everyshape.api.check import check
    from everyshape.api.check_report import CheckReport
    from everyshape.api.fix import FixReport, fix
    from everyshape.results.result import Result
    from everyshape.spec.case import Case, Workaround
    from everyshape.spec.errors import InputError

__all__ = ["Case", "CheckReport", "FixReport", "InputError", "Result", "Workaround", "check", "fix"]

# Loaded on first use: workers import this package on Python 3.9, without the host's dependencies.
_HOMES = {
    "Case": "everyshape.spec.case",
    "CheckReport": "everyshape.api.check_report",
    "FixReport": "everyshape.api.fix",
    "InputError": "everyshape.spec.errors",
    "Result": "everyshape.results.result",
    "Workaround": "everyshape.spec.case",
    "check": "everyshape.api.check",
    "fix": "everyshape.api.fix",
}


def __getattr__(name: str) -> Any:
    if name in ("precision", "remedies", "workarounds"):
        return importlib.import_module(f"everyshape.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'everyshape' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
