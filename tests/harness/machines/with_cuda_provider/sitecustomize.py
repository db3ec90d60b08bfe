"""On PYTHONPATH, this gives onnxruntime a CUDA provider that computes on the CPU and fails as a real one can.

The file that CUDA_TROUBLE names says how, and is read at each call. The messages follow onnxruntime's cuda_call.cc.
"""

import importlib.abc
import importlib.util
import os
import socket
import sys
from pathlib import Path

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
FAILURE = (
    "CUDA failure {} ; GPU=0 ; hostname=" + socket.gethostname() + " ; file=cuda_stream_handle.cc ; line=36"
)
spoilt = []


def trouble():
    return Path(os.environ["CUDA_TROUBLE"]).read_text()


def add_provider(onnxruntime):
    class Session(onnxruntime.InferenceSession):
        def __init__(self, graph, settings=None, providers=(), **more):
            self.asked = [each[0] if isinstance(each, tuple) else each for each in providers]
            self.convolves = b"Conv" in Path(graph).read_bytes()
            self.has_tf32 = CUDA in self.asked and providers[0][1]["use_tf32"] == "1"
            if CUDA in self.asked:
                Path(os.environ["CUDA_TROUBLE"]).with_name("options").write_text(repr(providers[0][1]))
            super().__init__(graph, settings, providers=[CPU])

        def get_providers(self):
            return [CPU] if trouble() == "no device" else self.asked

        def get_provider_graph_assignment_info(self):
            parts = super().get_provider_graph_assignment_info()
            return [type("Part", (), {"ep_name": CUDA, "get_nodes": part.get_nodes}) for part in parts]

        def run(self, names, feeds):
            if CUDA in self.asked:
                at_17 = any(array.shape[:1] == (17,) for array in feeds.values())
                if trouble() == "no cuDNN" and self.convolves:
                    raise RuntimeError("dlopen failed: libcudnn.so.9: cannot open shared object file")
                if trouble() == "full at 17" and at_17:
                    raise RuntimeError(FAILURE.format("2: out of memory"))
                if spoilt or (trouble() == "illegal at 17" and at_17):
                    spoilt.append(True)
                    raise RuntimeError(FAILURE.format("700: an illegal memory access was encountered"))
            outputs = super().run(names, feeds)
            if self.has_tf32 and trouble().startswith("TF32 is off by"):
                return [each * each.dtype.type(1 + float(trouble().split()[-1])) for each in outputs]
            return outputs

    onnxruntime.InferenceSession = Session
    onnxruntime.get_available_providers = lambda: [CUDA, CPU]
    onnxruntime.preload_dlls = lambda: None


class AfterOnnxruntime(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != "onnxruntime":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)
        run = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (run(module), add_provider(module))
        return spec


sys.meta_path.insert(0, AfterOnnxruntime())
