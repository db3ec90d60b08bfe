"""Changes to an export that leave the model's source as it is. `everyshape fix` picks them; see docs/fix.md."""

from everyshape.remedies.base import Remedy, applied
from everyshape.remedies.calls import (
    DeclareShapes,
    ExportAt,
    Input,
    NameLast,
    Translate,
    Unoptimized,
    UseExporter,
)
from everyshape.remedies.keep_symbolic import KeepControlFlow, KeepSymbolic
from everyshape.remedies.patches import (
    ForgetShapes,
    Interface,
    LowerIrVersion,
    NameInOrder,
    Rename,
    TrimOmittedInputs,
)
from everyshape.remedies.regions import Guard, Regions, SuitTensorFlow
from everyshape.remedies.swap import Swap

__all__ = [
    "DeclareShapes",
    "ExportAt",
    "ForgetShapes",
    "Guard",
    "Input",
    "Interface",
    "KeepControlFlow",
    "KeepSymbolic",
    "LowerIrVersion",
    "NameInOrder",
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
