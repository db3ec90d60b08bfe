"""What NVIDIA's driver says of this machine's GPUs. Asking starts no CUDA context."""

import csv
import subprocess
from typing import NamedTuple

from everyshape.protocol.errors import Unavailable
from everyshape.stacks.catalog import Runtime, at_least

# nvidia-smi may take many seconds to wake an idle driver.
_TIMEOUT_SECONDS = 60


class Gpu(NamedTuple):
    """One device. An old driver does not tell its compute `capability`."""

    name: str
    driver: str
    capability: str = ""

    def __str__(self) -> str:
        return f"{self.name}, driver {self.driver}"


def list_gpus() -> list[Gpu]:
    """None are listed where there is no driver, or where its `nvidia-smi` is not installed."""
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):
        command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            printed = subprocess.check_output(
                command, stderr=subprocess.DEVNULL, text=True, timeout=_TIMEOUT_SECONDS
            )
        except (OSError, subprocess.SubprocessError):
            continue
        return [
            Gpu(*row) for row in csv.reader(printed.splitlines(), skipinitialspace=True) if len(row) in (2, 3)
        ]
    return []


def require_gpu(runtime: Runtime, gpus: list[Gpu]) -> None:
    """Raises Unavailable where the runtime's stack could not work on these GPUs, before it is downloaded."""
    if not gpus:
        raise Unavailable(
            f"no usable GPU: nvidia-smi finds none. It takes NVIDIA's driver {runtime.driver} or later"
        )
    own = (
        f"install an older {runtime.package[0]} that suits it, and name its interpreter with --runtime-python"
    )
    if not at_least(gpus[0].driver, str(runtime.driver)):
        raise Unavailable(
            f"no usable GPU: driver {gpus[0].driver} is too old for stack {runtime.stack.name}, which takes "
            f"{runtime.driver} or later. Update it, or {own}"
        )
    if not any(at_least(gpu.capability, str(runtime.capability)) for gpu in gpus):
        raise Unavailable(
            f"no usable GPU: the {gpus[0].name} has compute capability {gpus[0].capability}, and stack "
            f"{runtime.stack.name} takes {runtime.capability} or more: {own}"
        )
