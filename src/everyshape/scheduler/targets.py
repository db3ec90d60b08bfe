"""Which cells a run has: the default targets, the full matrix, or the product of what was named."""

import dataclasses
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from everyshape.engine.cell import Cell
from everyshape.engine.exporters import DYNAMO, EXPORTERS, TORCHSCRIPT, TRANSFORMERS
from everyshape.engine.graphs.base import GraphSource
from everyshape.engine.graphs.by_runtime import ExportByRuntime
from everyshape.engine.graphs.export import Export
from everyshape.engine.references import REFERENCES
from everyshape.engine.references.graph import GraphReference
from everyshape.results.result import NO_TORCH, Result, Target
from everyshape.sources.atlas.catalog import MODELS
from everyshape.sources.graph_file import GraphModel
from everyshape.sources.registry import FOUNDING_FAMILIES, case_files
from everyshape.sources.subject import Subject
from everyshape.spec.errors import InputError, hint
from everyshape.spec.runtime_names import DEFAULT_RUNTIME
from everyshape.stacks.catalog import (
    DEFAULT_TORCH,
    RUNTIMES,
    TORCH_STACKS,
    at_least,
    find_runtime,
    torch_version,
)
from everyshape.stacks.interpreters import Interpreters

# By the names that stacks.toml uses. Each is made from an exporter's name and an opset.
_GRAPH_SOURCES: dict[str, Callable[[str, int | None], GraphSource]] = {
    "export": Export,
    "runtime": ExportByRuntime,
}
_EXTRA_ON_DEFAULT_TORCH = (("dynamo", 20), ("dynamo", 23), ("dynamo-axes", 18), ("transformers", 18))

# A torch version, and the interpreter that has it (None for its pinned stack).
_Torch = tuple[str, str | None]


@dataclass(frozen=True)
class Choice:
    """The targets that the flags named. Raises InputError."""

    torches: Sequence[str] = ()
    pythons: Sequence[str] = ()
    exporters: Sequence[str] = ()
    opsets: Sequence[int] = ()
    runtimes: Sequence[str] = ()
    matrix: bool = False

    def __post_init__(self) -> None:
        for name in self.exporters:
            if name not in EXPORTERS:
                raise InputError(f"unknown exporter {name!r}: {hint(name, EXPORTERS)}")
        for name in self.runtimes:
            find_runtime(name)
        for opset in self.opsets:
            if type(opset) is not int or not 1 <= opset <= 99:
                raise InputError(f"an opset is a whole number such as 17, not {opset!r}")
        object.__setattr__(self, "torches", [torch_version(str(asked)) for asked in self.torches])

    @property
    def is_default(self) -> bool:
        return not any([self.torches, self.pythons, self.exporters, self.opsets, self.runtimes, self.matrix])

    def names_something_unavailable(self, outcomes: Sequence[tuple[Cell, Result]]) -> bool:
        """Whether a torch, exporter or runtime that was asked for gave no verdict, for want of something here."""
        groups = [
            *([r for cell, r in outcomes if cell.runtime.name == name] for name in self.runtimes),
            *([r for cell, r in outcomes if cell.target.exporter == name] for name in self.exporters),
            *(
                [r for cell, r in outcomes if cell.torch == version]
                for version in {cell.torch for cell, _ in outcomes}
            ),
        ]
        return any(any(r.transient for r in own) and all(r.status == "skip" for r in own) for own in groups)


def registry_cells(subjects: Sequence[Subject], choice: Choice, interpreters: Interpreters) -> list[Cell]:
    if choice.matrix:
        torches = _named_torches(choice, interpreters) or [(v, None) for v in TORCH_STACKS if v != "latest"]
        targets = [(target, python) for version, python in torches for target in _matrix(version, choice)]
    else:
        torches = _named_torches(choice, interpreters) or [
            _default_torch(interpreters, ("onnx", "onnxscript"))
        ]
        runtimes = (
            (DEFAULT_RUNTIME, "ort-cuda", "onnx-tf")
            if choice.is_default
            else choice.runtimes or (DEFAULT_RUNTIME,)
        )
        targets = [(t, python) for version, python in torches for t in _product(version, choice, runtimes)]
    slow_subset = _one_per_family() if choice.is_default else set()

    def wanted(subject: Subject, target: Target) -> bool:
        runtime = target.runtime
        if choice.matrix and subject.is_generated:
            return target in atlas_targets(subject.family, target.torch)
        if choice.matrix and target.exporter == TRANSFORMERS.name:
            return False
        if choice.is_default and subject.is_generated:
            return runtime == DEFAULT_RUNTIME
        if choice.is_default and runtime == "onnx-tf":
            return subject.id in slow_subset
        return subject.family in FOUNDING_FAMILIES or not (
            choice.matrix and find_runtime(runtime).stack.torch
        )

    cells = [
        _cell(subject, variant, target, python)
        for subject in subjects
        for variant in subject.variants
        for target, python in targets
        if wanted(subject, target)
    ]
    return list({cell.key: cell for cell in cells}.values())


def atlas_targets(family: str, torch: str) -> list[Target]:
    """The atlas's part of the matrix. Only the default torch has transformers, and old ones are not asked about."""
    if family == MODELS:
        exporters = [TORCHSCRIPT, DYNAMO, TRANSFORMERS] if torch == DEFAULT_TORCH else []
    else:
        exporters = [TORCHSCRIPT, DYNAMO] if torch == "latest" or at_least(torch, DEFAULT_TORCH) else []
    return [Target(torch, each.name, each.usual_opset(torch), DEFAULT_RUNTIME) for each in exporters]


def check_cells(
    subject: Subject, choice: Choice, interpreters: Interpreters, graph_source: GraphSource | None = None
) -> list[Cell]:
    """The cells of a user's model: on one given graph, or else under each exporter at its default opset."""
    is_graph = isinstance(subject.source, GraphModel)
    torches: list[_Torch] = [(NO_TORCH, None)] if is_graph else torches_of(choice, interpreters)
    runtimes = choice.runtimes or (DEFAULT_RUNTIME,)
    if graph_source and (
        choice.exporters
        or choice.opsets
        or any(find_runtime(name).graph_source != "export" for name in runtimes)
    ):
        raise InputError("--onnx checks an export that exists: leave out --exporter, --opset and ortmodule")
    cells = [
        _cell(subject, subject.variants[0], target, python, graph_source)
        for version, python in torches
        for target in _product(version, choice, runtimes, leave_opset=True)
    ]
    cells = [dataclasses.replace(cell, reference=GraphReference) if is_graph else cell for cell in cells]
    return list({cell.key: cell for cell in cells}.values())


def torches_of(choice: Choice, interpreters: Interpreters) -> list[_Torch]:
    """The torches on which a user's model is checked."""
    return _named_torches(choice, interpreters) or [_default_torch(interpreters, ())]


def shard(cells: Sequence[Cell], which: str) -> list[Cell]:
    """The cells of shard `i/n`. Whole cases are dealt out by name, so that each is exported only once."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", which)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"cannot read the shard {which!r}: write i/n with i from 1 to n, like 2/4")
    return [
        cell for cell in cells if zlib.crc32(cell.subject.id.encode()) % int(match[2]) == int(match[1]) - 1
    ]


def _cell(
    subject: Subject,
    variant: str,
    target: Target,
    python: str | None,
    graph_source: GraphSource | None = None,
) -> Cell:
    """A cell with the kinds of graph source and reference that its runtime calls for."""
    runtime = find_runtime(target.runtime)
    graph_source = graph_source or _GRAPH_SOURCES[runtime.graph_source](str(target.exporter), target.opset)
    return Cell(subject, variant, target.torch, graph_source, runtime, REFERENCES[runtime.reference], python)


def _named_torches(choice: Choice, interpreters: Interpreters) -> list[_Torch]:
    named: dict[str, str | None] = dict.fromkeys(choice.torches)
    for interpreter in map(interpreters.at, choice.pythons):
        if named.setdefault(interpreter.torch, interpreter.path) != interpreter.path:
            raise InputError(
                f"torch {interpreter.torch} is named twice, and results would clash: run each alone"
            )
    return list(named.items())


def _default_torch(interpreters: Interpreters, also_needs: tuple[str, ...]) -> _Torch:
    current = interpreters.current()
    if all(current.version(name) for name in ("torch", *also_needs)):
        return current.torch, current.path
    return DEFAULT_TORCH, None


def _product(
    version: str, choice: Choice, runtimes: Sequence[str], leave_opset: bool = False
) -> Iterator[Target]:
    usual = [exporter.name for exporter in (TORCHSCRIPT, DYNAMO) if exporter.exists_in(version)]
    for runtime in map(find_runtime, runtimes):
        torch = runtime.stack.torch or version
        exporters = runtime.opsets if runtime.stack.torch else choice.exporters or runtime.opsets or usual
        for exporter in exporters:
            fallback = None if leave_opset else EXPORTERS[exporter].usual_opset(version)
            usual_opsets: Sequence[int | None] = [runtime.opsets.get(exporter, fallback)]
            for opset in choice.opsets or usual_opsets:
                yield Target(torch, exporter, opset, runtime.name)


def _matrix(version: str, choice: Choice) -> Iterator[Target]:
    """The full matrix on one torch, filtered by what was named."""
    stack = TORCH_STACKS.get(version, TORCH_STACKS["latest"])
    exports = [("torchscript", opset) for opset in stack.opsets]
    exports += [("dynamo", DYNAMO.usual_opset(version))] if stack.dynamo else []
    exports += _EXTRA_ON_DEFAULT_TORCH if version == DEFAULT_TORCH else ()
    targets = [Target(version, exporter, opset, DEFAULT_RUNTIME) for exporter, opset in exports]
    for runtime in map(find_runtime, dict.fromkeys([*RUNTIMES, *choice.runtimes])):
        home = runtime.stack.torch or DEFAULT_TORCH
        if (
            version == home
            and runtime.name != DEFAULT_RUNTIME
            and (not runtime.opt_in or runtime.name in choice.runtimes)
        ):
            targets += _product(version, Choice(), [runtime.name])
    for target in targets:
        filters = [
            (target.exporter, choice.exporters),
            (target.opset, choice.opsets),
            (target.runtime, choice.runtimes),
        ]
        if all(not named or value in named for value, named in filters):
            yield target


def _one_per_family() -> set[str]:
    """The registry's cases that the default run takes to TensorFlow, whose conversions are slow."""
    ids = list(case_files())
    firsts = {case_id.partition("/")[0]: case_id for case_id in reversed(ids)}
    return {*firsts.values(), *(case_id for case_id in ids if case_id.partition("/")[0] in FOUNDING_FAMILIES)}
