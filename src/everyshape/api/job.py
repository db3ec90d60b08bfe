"""What a user asked to have checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from everyshape.infer.draft import Overrides
from everyshape.protocol.example import Script


@dataclass(frozen=True)
class ExportCall:
    """The example of a call of `torch.onnx.export`, and its other `options` by keyword."""

    args: Any
    kwargs: Mapping[str, Any]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Job:
    """A `model`, which is a live object, a script or a name as typed, and the flags that describe it.

    Of several files or parts, `only` those with one of these texts in their names are checked.
    Where it `is_a_fix`, `save` is the file to write, and a script
    may end in the error of its export.
    """

    model: Any | str | Script
    overrides: Overrides = field(default_factory=Overrides)
    make_inputs: Any = None
    onnx: Path | None = None
    against: Any = None
    samples: Sequence[Path] = ()
    mapped: Mapping[str, str] = field(default_factory=dict)
    call: ExportCall | None = None
    only: Sequence[str] = ()
    save: Path | None = None
    is_a_fix: bool = False

    @property
    def brings_its_graph(self) -> bool:
        """Whether the graph on trial is the user's own, and not an export of ours."""
        is_script = isinstance(self.model, Script) or (
            isinstance(self.model, (str, Path)) and str(self.model).endswith(".py")
        )
        return bool(is_script or self.onnx or self.call or is_graph(self.model))

    @property
    def has_torch_model(self) -> bool:
        return any(each is not None and not is_graph(each) for each in (self.model, self.against))


def is_graph(model: object) -> bool:
    return isinstance(model, (str, Path)) and str(model).lower().endswith((".onnx", ".ort"))
