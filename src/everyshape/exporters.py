"""The host's description of each exporter."""

from dataclasses import dataclass

from everyshape.processes.server_process import TORCH_MODULE
from everyshape.protocol.request import Preload
from everyshape.stacks.catalog import at_least

_FIRST_NEEDING_ONNX = "2.0"
_FIRST_WITH_OPSET_17 = "1.13"


@dataclass(frozen=True)
class Exporter:
    """One way of calling `torch.onnx.export`, whose code is `module` in worker/exporters/.

    `family` names the exporter that does the work. One that `traces` has no program that it could translate again.
    Remedies go around `torch.onnx.export`, so `fix` needs one that `is_torchs`.
    """

    name: str
    module: str
    family: str
    traces: bool = False
    first_torch: str = "0"
    packages: tuple[str, ...] = ()
    is_torchs: bool = True

    @property
    def service(self) -> str:
        return f"exporters.{self.module}"

    @property
    def preload(self) -> Preload:
        return Preload(TORCH_MODULE, f"exporters.{self.family}")

    def exists_in(self, torch: str) -> bool:
        return at_least(torch, self.first_torch)

    def needs(self, torch: str) -> list[str]:
        """The packages that must be installed beside this torch."""
        return [*self.packages, *(["onnx"] if at_least(torch, _FIRST_NEEDING_ONNX) else [])]

    def usual_opset(self, torch: str) -> int:
        """The opset at which the registry is run."""
        if not self.traces:
            return 18
        return 17 if at_least(torch, _FIRST_WITH_OPSET_17) else 13


TORCHSCRIPT = Exporter("torchscript", "torchscript", "torchscript", traces=True)
DYNAMO = Exporter("dynamo", "dynamo", "dynamo", first_torch="2.5", packages=("onnxscript",))
DYNAMO_AXES = Exporter("dynamo-axes", "dynamo_axes", "dynamo", first_torch="2.5", packages=("onnxscript",))
TRANSFORMERS = Exporter(
    "transformers",
    "transformers",
    "transformers",
    first_torch="2.11",
    packages=("onnxscript", "transformers"),
    is_torchs=False,
)
EXPORTERS = {exporter.name: exporter for exporter in (TORCHSCRIPT, DYNAMO, DYNAMO_AXES, TRANSFORMERS)}
TORCH_ALONE = Preload(TORCH_MODULE)


def usual_exporters(torch: str) -> list[str]:
    """Those that are used where none is named."""
    return [exporter.name for exporter in (TORCHSCRIPT, DYNAMO) if exporter.exists_in(torch)]
