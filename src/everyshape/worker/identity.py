"""Digests that tell whether two builds of a model, or two runs of a check, are about the same thing."""

from __future__ import annotations

import hashlib
import importlib.metadata
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from everyshape.worker.code import is_model_code

_PLAIN = (bool, int, float, str, type(None))
_HASH_WHOLE_BELOW = 1 << 24


def weights_digest(module: torch.nn.Module) -> str:
    """Covers parameters, buffers, and tensors kept as plain attributes."""
    digest = hashlib.sha256()
    for path, part in module.named_modules():
        held = {
            **vars(part),
            **dict(part.named_parameters(recurse=False)),
            **dict(part.named_buffers(recurse=False)),
        }
        for name, value in sorted(held.items()):
            if isinstance(value, torch.Tensor) and not type(value).__name__.startswith("Uninitialized"):
                tensor = value.detach().cpu()
                tensor = tensor.to_dense() if tensor.is_sparse else tensor
                digest.update(f"{path}.{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
                try:
                    array = tensor.contiguous().numpy()
                except (TypeError, RuntimeError):
                    array = (
                        (tensor.dequantize() if tensor.is_quantized else tensor.float()).contiguous().numpy()
                    )
                digest.update(array.reshape(-1).data)
    return digest.hexdigest()


class OpenedFiles:
    """Notes the files that Python opens, so that a model's configuration counts as part of it."""

    def __init__(self) -> None:
        self.paths: set[str] = set()
        self.listening = True
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self.listening and event == "open" and isinstance(arguments[0], (str, Path)):
            self.paths.add(str(arguments[0]))


def code_digest(module: torch.nn.Module, opened: Iterable[str]) -> str:
    """Covers the model's own source and settings, the files that it read, and what is installed."""
    facts: list[Any] = sorted(f"{d.metadata['Name']} {d.version}" for d in importlib.metadata.distributions())
    files = {path for path in opened if not path.startswith(("/proc", "/sys", "/dev"))}
    for _, imported in sorted(sys.modules.items()):
        file = getattr(imported, "__dict__", {}).get("__file__")
        if isinstance(file, str) and _is_local(file):
            files.add(file)
            facts.append(_settings(vars(imported)))
    facts += [(type(part).__qualname__, _settings(vars(part))) for part in module.modules()]
    for path in sorted(Path(file) for file in files if _is_local(file)):
        try:
            status = path.stat()
            small = path.is_file() and status.st_size < _HASH_WHOLE_BELOW
            facts.append(hashlib.sha256(path.read_bytes()).hexdigest() if small else status.st_mtime_ns)
        except OSError:
            continue
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _is_local(file: str) -> bool:
    return is_model_code(file) and "-packages" not in file and not file.endswith(".pyc")


def _settings(namespace: Mapping[str, Any], depth: int = 2) -> list[Any]:
    """The plain values in a namespace, and in the containers and configuration objects that it holds."""
    found: list[Any] = []
    for name, value in namespace.items():
        if str(name).startswith("__") or callable(value) or isinstance(value, type(sys)):
            continue
        if isinstance(value, _PLAIN):
            found.append((name, value))
        elif depth and isinstance(value, (list, tuple)):
            found.append((name, _settings({str(i): item for i, item in enumerate(value)}, depth - 1)))
        elif depth:
            inner = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            found.append((name, _settings(inner, depth - 1)))
    return found
