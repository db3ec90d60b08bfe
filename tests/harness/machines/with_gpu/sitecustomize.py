"""On PYTHONPATH, this has torch see a GPU, which like a real one is lost to a fork once CUDA has started."""

import importlib.abc
import importlib.util
import os
import sys

started_in = []


def start_cuda():
    started_in.append(os.getpid())
    if started_in[0] != os.getpid():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
    with open(os.environ["CUDA_STARTS"], "a") as log:  # noqa: PTH123
        print(os.getpid(), file=log)


def add_gpu(torch):
    def get_rng_state(device="cuda"):
        start_cuda()
        return torch.zeros(16, dtype=torch.uint8)

    torch.cuda.is_available = lambda: True
    torch.cuda.get_rng_state = get_rng_state
    torch.cuda.set_rng_state = lambda state, device="cuda": start_cuda()
    torch.cuda._is_in_bad_fork = lambda: bool(started_in) and started_in[0] != os.getpid()
    if os.environ.get("CUDA_STARTS_ON_IMPORT"):
        start_cuda()


class AfterTorch(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        run = spec.loader.exec_module
        spec.loader.exec_module = lambda torch: (run(torch), add_gpu(torch))
        return spec


sys.meta_path.insert(0, AfterTorch())
