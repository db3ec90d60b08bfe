"""Changes to an export that leave the model's source as it is. `everyshape fix` picks them; see docs/fix.md."""

from everyshape.remedies.applying import applied
from everyshape.remedies.base import Remedy
from everyshape.remedies.export_at import ExportAt
from everyshape.remedies.forget_shapes import ForgetShapes
from everyshape.remedies.guard import Guard
from everyshape.remedies.interface import Interface
from everyshape.remedies.ir_version import LowerIrVersion
from everyshape.remedies.keep_symbolic import KeepSymbolic
from everyshape.remedies.layout import Input
from everyshape.remedies.name_last import NameLast
from everyshape.remedies.omitted_inputs import TrimOmittedInputs
from everyshape.remedies.regions import Regions
from everyshape.remedies.rename import Rename
from everyshape.remedies.suit_tensorflow import SuitTensorFlow
from everyshape.remedies.swap import Swap
from everyshape.remedies.translate import Translate
from everyshape.remedies.unoptimized import Unoptimized
from everyshape.remedies.use_exporter import UseExporter

__all__ = [
    "ExportAt",
    "ForgetShapes",
    "Guard",
    "Input",
    "Interface",
    "KeepSymbolic",
    "LowerIrVersion",
    "NameLast",
    "Regions",
    "Remedy",
    "Rename",
    "SuitTensorFlow",
    "Swap",
    "Translate",
    "TrimOmittedInputs",
    "Unoptimized",
    "UseExporter",
    "applied",
]
