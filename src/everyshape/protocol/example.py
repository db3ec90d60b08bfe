"""What an example call says of a model's inputs, and what a script did when it exported."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from everyshape.protocol.errors import LibraryError
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.sources.base import ModelSource

# In the folder of a script's run: what to run with its backup plan, and the packages that its interpreter may lack.
JOB, LENT_PACKAGES = "job.pickle", "packages"
# The files in the folder of each export, which is named by its number.
RECORD, MODEL, OPTIONS, GRAPH = "export.pickle", "model.pickle", "options.pickle", "graph"
# Beside those folders: a line of JSON for each file that the script wrote, and the error that it ended in.
JOURNAL, TRACEBACK = "written.jsonl", "traceback.txt"
# An empty file, where that error is the one of its last export.
EXPORT_RAISED = "export-raised"
# The libraries of the first model, one to a line, from the time that its export begins.
LIBRARIES = "libraries"


@dataclass(frozen=True)
class Script:
    """A file to run as Python would, or with `is_module` a module's name, and its command line."""

    name: str
    arguments: tuple[str, ...] = ()
    is_module: bool = False


@dataclass(frozen=True)
class ScriptChanges:
    """How a script is run again: with the `old_exporter` as torch's default, and `stand_ins` for some exports.

    Those are the graphs that exports give in place of their own, by their numbers.
    """

    old_exporter: bool = False
    stand_ins: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ExportArguments:
    """A pickled model with its args, its kwargs and the other arguments of `torch.onnx.export`."""

    source: ModelSource


class Dynamic(NamedTuple):
    """An axis that was declared dynamic, with its name and bounds if any. It is `optional` as `Dim.AUTO` is."""

    name: str | None = None
    low: int | None = None
    high: int | None = None
    optional: bool = False


@dataclass(frozen=True)
class Example:
    """The tensors of a call under their paths, and their `dynamic` axes, or None where nothing was declared."""

    tensors: Tensors
    dynamic: dict[str, dict[int, Dynamic]] | None = None


class Slot(NamedTuple):
    """What an exporter makes an input of, unless it is unused: the tensor at a `path`, or a fixed `value`.

    One with both is a Python number among the arguments.
    """

    name: str | None
    path: str | None
    value: Tensor | None = None


@dataclass(frozen=True)
class ExportRecord:
    """One call of an exporter, with its `number` among the script's.

    `file` is where it wrote, and `graph` a copy of that in its own folder.
    `outputs` are what the model gave for the example. `trouble` is why the model could not be copied.
    `options` is a pickle of the call's other arguments, where they could be pickled.
    `retried` has the numbers of the earlier exports of the same model that failed.
    `libraries` are the installed modules that define the model's parts, or that it imports as it runs.
    """

    model_name: str
    exporter: str
    example: Example
    slots: list[Slot]
    import_paths: tuple[str, ...]
    outputs: Tensors | None = None
    was_training: bool = False
    trouble: str | None = None
    file: str | None = None
    graph: str | None = None
    failure: LibraryError | None = None
    options: str | None = None
    asked_opset: int | None = None
    retried: tuple[int, ...] = ()
    libraries: tuple[str, ...] = ()
    number: int = 0
    # Where dynamo was given the old `dynamic_axes`: the input that gets each entry, which is not always its own.
    old_axes: dict[str, str] | None = None
    # Whether the call leaves the choice of the exporter to torch, whose default has changed.
    by_default: bool = False
    # Whether `input_names` counts Python numbers, of which dynamo makes no input.
    names_numbers: bool = False
    # How many outputs the call has named. The exporter names the others after whatever makes them.
    named_outputs: int = 0


@dataclass(frozen=True)
class ModelInterface:
    """The names of the parameters of a model's `forward`, any example that came with it, and its floats' dtype."""

    parameters: list[str] = field(default_factory=list)
    example: Example | None = None
    dtype: str = "float32"
