"""Which cells a run has: the default targets, the full matrix, or the product of what was named."""

import dataclasses
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from everyshape.atlas.catalog import MODELS
from everyshape.engine.cell import Cell
from everyshape.engine.exporters import DYNAMO, EXPORTERS, TORCHSCRIPT, TRANSFORMERS, usual_exporters
from everyshape.engine.graphs.base import GraphSource
from everyshape.engine.graphs.by_runtime import ExportByRuntime
from everyshape.engine.graphs.export import Export
from everyshape.engine.references import REFERENCES
from everyshape.engine.references.graph import GraphReference
from everyshape.registry import case_files
from everyshape.results.result import NO_TORCH, Result, Target
from everyshape.sources.graph_file import GraphModel
from everyshape.sources.subject import Subject
from everyshape.spec.errors import InputError, hint
from everyshape.spec.runtime_names import DEFAULT_DEPLOYMENT, DEFAULT_RUNTIME, Deployment
from everyshape.stacks.catalog import (
    DEFAULT_TORCH,
    RUNTIMES,
    TOOLS,
    TORCH_STACKS,
    Runtime,
    at_least,
    find_runtime,
    find_tool,
    torch_version,
)
from everyshape.stacks.interpreters import Interpreters

# By the names that stacks.toml uses. Each is made from an exporter's name and an opset.
_GRAPH_SOURCES: dict[str, Callable[[str, int | None], GraphSource]] = {
    "export": Export,
    "runtime": ExportByRuntime,
}
_EXTRA_ON_DEFAULT_TORCH = (("dynamo", 20), ("dynamo", 23), ("dynamo-axes", 18), ("transformers", 18))
_DEFAULT_RUN = (DEFAULT_DEPLOYMENT, Deployment("ort-cuda"), Deployment("onnx-tf"))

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
    after: Sequence[str] = ()
    # The interpreter that is to run the graphs, whichever has the torch.
    runtime_python: str | None = None

    def __post_init__(self) -> None:
        for name in self.exporters:
            if name not in EXPORTERS:
                raise InputError(f"unknown exporter {name!r}: {hint(name, EXPORTERS)}")
        for deployment in self.deployments:
            tools, runtime = list(map(find_tool, deployment.after)), find_runtime(deployment.runtime)
            if tools and runtime.graph_source != "export":
                raise InputError(f"{runtime.name} makes its own export, so no tool can come before it")
        for opset in self.opsets:
            if type(opset) is not int or not 1 <= opset <= 99:
                raise InputError(f"an opset is a whole number such as 17, not {opset!r}")
        object.__setattr__(self, "torches", [torch_version(str(asked)) for asked in self.torches])

    @property
    def deployments(self) -> list[Deployment]:
        """What `--runtime` and `--after` name together, which is the default runtime if they are empty."""
        parsed = map(Deployment.parse, self.runtimes or [DEFAULT_RUNTIME])
        return [Deployment(each.runtime, (*self.after, *each.after)) for each in parsed]

    @property
    def named_deployments(self) -> list[Deployment]:
        return self.deployments if self.runtimes or self.after else []

    @property
    def is_default(self) -> bool:
        named = [self.torches, self.pythons, self.exporters, self.opsets, self.named_deployments]
        return not (any(named) or self.runtime_python or self.matrix)

    def settled(self, interpreters: Interpreters, needs_torch: bool = True) -> "Choice":
        """The same choice, where a Python that gives no torch is the runtime's. It must then have one of them."""
        torchless = [python for python in self.pythons if not (needs_torch and interpreters.at(python).torch)]
        hosts = [*torchless, *filter(None, [self.runtime_python])]
        if len(hosts) > 1:
            raise InputError(
                f"{' and '.join(hosts)} would each run the graph, and results would clash: name one"
            )
        runtimes = [find_runtime(deployment.runtime) for deployment in self.deployments]
        if hosts and not any(_placed_in(hosts[0], runtime, interpreters).python for runtime in runtimes):
            if runtimes[0].version:
                raise InputError(f"{runtimes[0].name} and {hosts[0]} each name a version: leave one out")
            lacking = (
                f"no torch and no {runtimes[0].package[0]}"
                if needs_torch and torchless
                else f"no {runtimes[0].package[0]}"
            )
            raise InputError(f"{hosts[0]} has {lacking}: install it there, or name another interpreter")
        pythons = [python for python in self.pythons if python not in torchless]
        return dataclasses.replace(self, pythons=pythons, runtime_python=next(iter(hosts), None))

    def names_something_unavailable(self, outcomes: Sequence[tuple[Cell, Result]]) -> bool:
        """Whether a torch, exporter or runtime that was asked for gave no verdict, for want of something here."""
        groups = [
            *(
                [r for cell, r in outcomes if cell.target.deployment == each]
                for each in self.named_deployments
            ),
            *([r for cell, r in outcomes if cell.target.exporter == name] for name in self.exporters),
            *(
                [r for cell, r in outcomes if cell.torch == version]
                for version in {cell.torch for cell, _ in outcomes}
            ),
        ]
        return any(any(r.transient for r in own) and all(r.status == "skip" for r in own) for own in groups)


def registry_cells(subjects: Sequence[Subject], choice: Choice, interpreters: Interpreters) -> list[Cell]:
    choice = choice.settled(interpreters)
    if choice.matrix:
        torches = _named_torches(choice, interpreters) or [(v, None) for v in TORCH_STACKS if v != "latest"]
        targets = [(t, python) for version, python in torches for t in _matrix(version, choice)]
    else:
        torches = _named_torches(choice, interpreters) or [
            _default_torch(interpreters, ("onnx", "onnxscript"))
        ]
        deployments = _DEFAULT_RUN if choice.is_default else choice.deployments
        targets = [(t, python) for version, python in torches for t in _product(version, choice, deployments)]
    samples = {name: _default_sample(each) for name, each in RUNTIMES.items() if each.default_families}

    def wanted(subject: Subject, target: Target) -> bool:
        if choice.matrix and subject.is_generated:
            return target in atlas_targets(subject.family, target.torch)
        if choice.matrix and target.exporter == TRANSFORMERS.name:
            return False
        if choice.matrix and (families := find_runtime(target.runtime).matrix_families):
            return subject.family in families
        if choice.is_default and subject.is_generated:
            return target.runtime == DEFAULT_RUNTIME
        if choice.is_default and target.runtime in samples:
            return subject.id in samples[target.runtime]
        return True

    cells = [
        _hosted(_cell(subject, variant, target, python), choice, interpreters)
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
    if graph_source and (
        choice.exporters
        or choice.opsets
        or any(find_runtime(each.runtime).graph_source != "export" for each in choice.deployments)
    ):
        raise InputError("--onnx checks an export that exists: leave out --exporter, --opset and ortmodule")
    cells = [
        _hosted(_cell(subject, subject.variants[0], target, python, graph_source), choice, interpreters)
        for version, python in torches
        for target in _product(version, choice, choice.deployments, leave_opset=True)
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
    after = tuple(map(find_tool, target.after))
    return Cell(
        subject, variant, target.torch, graph_source, runtime, REFERENCES[runtime.reference], python, after
    )


def _hosted(cell: Cell, choice: Choice, interpreters: Interpreters) -> Cell:
    """The cell with its runtime and tools in the interpreters that the user named, as far as those have them."""
    named = [*filter(None, [choice.runtime_python, cell.python if choice.pythons else None])]
    if not named or cell.runtime.version or cell.runtime.stack.torch:
        return cell
    runtime = _placed_in(named[0], cell.runtime, interpreters)
    after = tuple(
        dataclasses.replace(tool, python=cell.python)
        if interpreters.at(named[-1]).has(tool) and choice.pythons
        else tool
        for tool in cell.after
    )
    note = f"the interpreter that was named has no {runtime.package[0]}, so the graph ran on everyshape's own"
    return dataclasses.replace(cell, runtime=runtime, after=after, notes=() if runtime.python else (note,))


def _placed_in(python: str, runtime: Runtime, interpreters: Interpreters) -> Runtime:
    """Whatever else it lacks, an interpreter that has the package is used: another's verdict would mislead."""
    is_there = interpreters.at(python).version(*runtime.package) and not runtime.version
    return dataclasses.replace(runtime, python=python) if is_there else runtime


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
    version: str, choice: Choice, deployments: Sequence[Deployment], leave_opset: bool = False
) -> Iterator[Target]:
    usual = usual_exporters(version)
    for name, after in deployments:
        runtime = find_runtime(name)
        torch = runtime.stack.torch or version
        exporters = runtime.opsets if runtime.stack.torch else choice.exporters or runtime.opsets or usual
        for exporter in exporters:
            fallback = None if leave_opset else EXPORTERS[exporter].usual_opset(version)
            usual_opsets: Sequence[int | None] = [runtime.opsets.get(exporter, fallback)]
            for opset in choice.opsets or usual_opsets:
                yield Target(torch, exporter, opset, name, after)


def _matrix(version: str, choice: Choice) -> Iterator[Target]:
    """The full matrix on one torch, filtered by what was named."""
    stack = TORCH_STACKS.get(version, TORCH_STACKS["latest"])
    exports = [("torchscript", opset) for opset in stack.opsets]
    exports += [("dynamo", DYNAMO.usual_opset(version))] if stack.dynamo else []
    exports += _EXTRA_ON_DEFAULT_TORCH if version == DEFAULT_TORCH else ()
    targets = [Target(version, exporter, opset, DEFAULT_RUNTIME) for exporter, opset in exports]
    older = [f"{runtime.name}@{each}" for runtime in RUNTIMES.values() for each in runtime.older]
    alone = [Deployment(name) for name in [*RUNTIMES, *older]]
    after_a_tool = [Deployment(after=(tool,)) for tool in TOOLS]
    asked = choice.named_deployments
    for deployment in dict.fromkeys([*alone, *after_a_tool, *asked]):
        runtime = find_runtime(deployment.runtime)
        home = runtime.stack.torch or DEFAULT_TORCH
        is_wanted = not runtime.opt_in or deployment in asked
        if version == home and deployment != DEFAULT_DEPLOYMENT and is_wanted:
            targets += _product(version, Choice(), [deployment])
    for target in targets:
        filters = [
            (target.exporter, choice.exporters),
            (target.opset, choice.opsets),
            (target.deployment, asked),
        ]
        if all(not named or value in named for value, named in filters):
            yield target


def _default_sample(runtime: Runtime) -> set[str]:
    """The cases that the default run takes to a slow runtime: its own families, and one case of each other."""
    ids = list(case_files())
    firsts = {case_id.partition("/")[0]: case_id for case_id in reversed(ids)}
    whole = [case_id for case_id in ids if case_id.partition("/")[0] in runtime.default_families]
    return {*firsts.values(), *whole}
