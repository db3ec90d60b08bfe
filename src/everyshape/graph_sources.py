"""Where the graph that is checked comes from. These are plain descriptions: `engine/graphs/` makes the graphs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from everyshape.exporters import EXPORTERS, TORCH_ALONE
from everyshape.protocol.example import ExportRecord
from everyshape.protocol.request import Preload
from everyshape.search.probe import Shape
from everyshape.spec.files import shortest_path
from everyshape.stacks.interpreters import Interpreter


class GraphSource:
    """Each kind is a frozen dataclass, and cells with equal ones share a graph."""

    # What a target says of it. They are None where they are not known beforehand.
    exporter_name: str | None
    opset: int | None

    @property
    def preload(self) -> Preload:
        """The fork server that its torch workers come from."""
        return TORCH_ALONE

    @property
    def file(self) -> str | None:
        """The user's file that holds the graph, as a result names it."""
        return None

    def why_unusable(self, torch: Interpreter, has_patch: bool) -> str | None:
        """A reason to skip a cell, which can be told before anything starts."""
        return None


@dataclass(frozen=True)
class Export(GraphSource):
    """One call of an exporter, at an opset or else at its default."""

    exporter_name: str
    opset: int | None

    @property
    def preload(self) -> Preload:
        return EXPORTERS[self.exporter_name].preload

    def why_unusable(self, torch: Interpreter, has_patch: bool) -> str | None:
        exporter = EXPORTERS[self.exporter_name]
        if not exporter.exists_in(torch.torch):
            return f"the {exporter.family} exporter needs torch {exporter.first_torch} or later"
        needs = exporter.needs(torch.torch)
        return torch.lacks([*needs, "onnx"] if has_patch else needs)


@dataclass(frozen=True)
class RepairedExport(Export):
    """An export under `remedies`, which are Python source and may use the list of `inputs`.

    It repeats a `script`'s call. Else it is our own, at the `example`, with these `output_names`. `names` pairs the
    names that the graph ends with and ours. One that `stands_in` has the dtypes of the user's file. The export is
    given up at `until`.
    """

    remedies: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    example: Shape = ()
    output_names: tuple[str, ...] = ()
    names: tuple[tuple[str, str], ...] = ()
    stands_in: bool = False
    script: ExportRecord | None = field(default=None, compare=False)
    until: float | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ExportByRuntime(GraphSource):
    """The torch module itself, for a runtime such as ORTModule that takes no file."""

    exporter_name: str
    opset: int | None

    def why_unusable(self, torch: Interpreter, has_patch: bool) -> str | None:
        return "ORTModule exports by itself, so a graph patch cannot be applied" if has_patch else None


class SideOf(NamedTuple):
    """A merged file, and the `value` of its `switch` that chooses one side."""

    path: Path
    switch: str
    value: bool

    @property
    def setting(self) -> str:
        return f"{self.switch}={self.value}"

    def __str__(self) -> str:
        return f"{shortest_path(self.path)} with {self.setting}"


@dataclass(frozen=True)
class UserFile(GraphSource):
    """An ONNX file, with any external data beside it. `mapped` pairs some of its names with ours.

    One that is a `side_of` a merged file is our copy of that, with its switch set.
    """

    path: Path
    mapped: tuple[tuple[str, str], ...] = ()
    exporter_name: str | None = None
    opset: int | None = None
    side_of: SideOf | None = field(default=None, kw_only=True)

    @property
    def file(self) -> str | None:
        return shortest_path(self.side_of.path if self.side_of else self.path)


@dataclass(frozen=True)
class ScriptFile(UserFile):
    """The file of an export's `record`. Where a later step changed it, `exported` is what the exporter wrote."""

    record: ExportRecord | None = field(default=None, compare=False)
    exported: Path | None = None
    # Whether the file is the script's own, and so is there after the run.
    lasts: bool = True

    @property
    def file(self) -> str | None:
        return super().file if self.lasts else None
