"""onnxruntime, on any execution provider. Options: `provider`, `provider_options`, `optimize` and `custom_ops`."""

from __future__ import annotations

import ctypes
import os
import re
import tempfile
from typing import Any

import numpy as np
import onnxruntime

from everyshape.protocol.runtime import LoadReport
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.worker.errors import library_call
from everyshape.worker.runtimes.base import RuntimeService, tensors_in

_CPU = "CPUExecutionProvider"
_BFLOAT16 = "tensor(bfloat16)"
# ONNX's number for the dtype, since onnx need not be installed.
_ONNX_BFLOAT16 = 16
# The log level. Other errors are raised as well, and so need no line in the log.
_FATAL_ONLY = 4
_STDERR = 2
_CAUSE = re.compile(
    r"lib[\w.+-]+: cannot open shared object file|\"[\w.-]+\.dll\" which is missing|LoadLibrary failed with error \d+"
    r"|CUDA failure \d+: [\w -]*\w"
)


class Service(RuntimeService):
    """An inference session that never falls back to another provider."""

    def why_unusable(self, probe: str) -> str | None:
        if (provider := self.options["provider"]) not in onnxruntime.get_available_providers():
            return f"this onnxruntime build has no {provider}"
        # Why a provider was passed over is told only to the log, which native code writes.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            kept = os.dup(_STDERR)
            os.dup2(log.fileno(), _STDERR)
            try:
                reason = super().why_unusable(probe)
            finally:
                os.dup2(kept, _STDERR)
                os.close(kept)
            log.seek(0)
            cause = _CAUSE.search(f"{log.read()}\n{reason}".replace("\0", ""))
        return f"{provider} cannot start: {cause[0]}" if reason and cause else reason

    def load(self, graph: str, example: Tensors) -> None:
        self._loaded = self._session(graph)
        self._outputs = self._loaded.get_outputs()
        self._has_bfloat16 = any(v.type == _BFLOAT16 for v in [*self._loaded.get_inputs(), *self._outputs])
        # A provider without its device is still listed, and its sessions quietly run on the CPU.
        provider = self.options["provider"]
        if provider not in self._loaded.get_providers():
            with library_call():
                raise RuntimeError(f"{provider} did not take the graph: onnxruntime fell back to the CPU")

    def report(self) -> LoadReport:
        provider = self.options["provider"]
        share = None if provider == _CPU else self._provider_share(provider)
        skip = f"onnxruntime put no node of this graph on {provider}" if share == 0 else None
        return LoadReport(provider_share=share, skip=skip)

    def run(self, inputs: Tensors) -> list[Any]:
        if self._has_bfloat16:
            return self._run_with_values(inputs)
        arrays = {name: tensor.array for name, tensor in inputs.items()}
        with library_call():
            return list(self._loaded.run(None, arrays))

    def show_values(self, inputs: Tensors) -> Tensors:
        """Run a graph whose intermediate values were made outputs, and give those that are tensors by name."""
        values = zip(self._outputs, self._run_with_values(inputs))
        return {output.name: tensor for output, value in values for tensor in tensors_in(value)}

    def _run_with_values(self, inputs: Tensors) -> list[Any]:
        values = {name: _to_value(tensor) for name, tensor in inputs.items()}
        with library_call():
            answers = self._loaded.run_with_ort_values(None, values)
        return [_from_value(value) if value.has_value() and value.is_tensor() else None for value in answers]

    def _session(self, graph: str) -> Any:
        provider = self.options["provider"]
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = self.threads
        settings.log_severity_level = _FATAL_ONLY
        # Idle threads would otherwise spin on the cores that eager needs next.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not self.options.get("optimize", True):
            settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        keywords: dict[str, Any] = {"providers": [provider]}
        if provider != _CPU:
            keywords = {
                "providers": [(provider, self.options.get("provider_options", {}))],
                "enable_fallback": 0,
            }
            settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            if hasattr(onnxruntime, "preload_dlls"):
                onnxruntime.preload_dlls()
        with library_call():
            for library in self.options.get("custom_ops", ()):
                settings.register_custom_ops_library(library)
            session = onnxruntime.InferenceSession(graph, settings, **keywords)
        session.disable_fallback()
        return session

    def _provider_share(self, provider: str) -> float | None:
        """The share of nodes that the provider took. Below 1 is normal: shape arithmetic stays on the CPU."""
        if not hasattr(self._loaded, "get_provider_graph_assignment_info"):
            return None
        parts = [(p.ep_name, len(p.get_nodes())) for p in self._loaded.get_provider_graph_assignment_info()]
        total = sum(count for _, count in parts)
        return round(sum(count for name, count in parts if name == provider) / total, 3) if total else 0.0


def _to_value(tensor: Tensor) -> Any:
    if tensor.dtype != "bfloat16":
        return onnxruntime.OrtValue.ortvalue_from_numpy(tensor.array)
    bits = np.array(tensor.array.view(np.uint32) >> 16, np.uint16)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, _ONNX_BFLOAT16)


def _from_value(value: Any) -> Any:
    if value.data_type() != _BFLOAT16:
        return value.numpy().copy()
    count = int(np.prod(value.shape()))
    bits = np.frombuffer(ctypes.string_at(value.data_ptr(), 2 * count), np.uint16)
    return Tensor("bfloat16", (bits.astype(np.uint32) << 16).view(np.float32).reshape(value.shape()))
