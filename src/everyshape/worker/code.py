"""Whose code a file is."""

from __future__ import annotations

import functools
import re
import sysconfig
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
OURS = (str(_PACKAGE / "worker"), str(_PACKAGE / "spec"))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_FRAMEWORK = re.compile(
    r"/(torch|onnxscript|onnx_ir|onnx|onnxruntime|sympy|numpy)/|^<(frozen|eval_with_key|fx|dynamo)"
)


@functools.cache
def is_model_code(filename: str) -> bool:
    """Whether a file belongs to the model, rather than to torch, Python or a worker."""
    installed = filename.rpartition("-packages")
    if filename.startswith(OURS) or (filename.startswith(_STANDARD_LIBRARY) and not installed[1]):
        return False
    return not _FRAMEWORK.match(installed[2])
