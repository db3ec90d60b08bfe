"""The cells of a problem: the product of the torches, exporters, opsets and runtimes that the options name."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from everyshape.engine.cell import Cell
from everyshape.exporters import EXPORTERS, usual_exporters
from everyshape.graph_sources import Export, ExportByRuntime, GraphSource
from everyshape.options import Options
from everyshape.problem import Problem
from everyshape.results.result import NO_TORCH, Result, Target
from everyshape.spec.case import ORIGINAL
from everyshape.spec.errors import InputError
from everyshape.spec.runtime_names import Deployment
from everyshape.stacks.catalog import (
    DEFAULT_TORCH,
    Runtime,
    find_runtime,
    find_tool,
)
from everyshape.stacks.interpreters import Interpreters

# By the names that stacks.toml uses. Each is made from an exporter's name and an opset.
_GRAPH_SOURCES: dict[str, Callable[[str, int | None], GraphSource]] = {
    "export": Export,
    "runtime": ExportByRuntime,
}

# A torch version, and the interpreter that has it (None for its pinned stack).
Torch = tuple[str, str | None]


def cells_of(problem: Problem, options: Options, interpreters: Interpreters) -> list[Cell]:
    """The cells of a user's model: on its own graph, or else under each exporter at its default opset."""
    options = settled(options, interpreters, problem.has_torch_model)
    torches: list[Torch] = (
        torches_of(options, interpreters) if problem.has_torch_model else [(NO_TORCH, None)]
    )
    if problem.graph and any(
        find_runtime(each.runtime).graph_source != "export" for each in options.deployments
    ):
        raise InputError("--onnx checks an export that exists: leave out --exporter, --opset and ortmodule")
    cells = [
        cell_on(problem, ORIGINAL, target, python, options, interpreters)
        for version, python in torches
        for target in targets_on(version, options, options.deployments, leave_opset=True)
    ]
    return list({cell.key: cell for cell in cells}.values())


def cell_on(
    problem: Problem,
    variant: str,
    target: Target,
    python: str | None,
    options: Options,
    interpreters: Interpreters,
) -> Cell:
    """`python` has the target's torch, or is None for its pinned stack. The options are `settled`."""
    runtime, after = find_runtime(target.runtime), tuple(map(find_tool, target.after))
    source = problem.graph or _GRAPH_SOURCES[runtime.graph_source](str(target.exporter), target.opset)
    return _hosted(
        Cell(problem, variant, target.torch, source, runtime, python, after), options, interpreters
    )


def torches_of(options: Options, interpreters: Interpreters, also_needs: tuple[str, ...] = ()) -> list[Torch]:
    """Those that are named, else this interpreter's if it has what it `also_needs`, else the default stack's."""
    if named := named_torches(settled(options, interpreters), interpreters):
        return named
    current = interpreters.current()
    if all(current.version(name) for name in ("torch", *also_needs)):
        return [(current.torch, current.path)]
    return [(DEFAULT_TORCH, None)]


def settled(options: Options, interpreters: Interpreters, needs_torch: bool = True) -> Options:
    """The same options, where a Python that gives no torch is the runtime's. It must then have one of them."""
    torchless = [python for python in options.python if not (needs_torch and interpreters.at(python).torch)]
    hosts = [*torchless, *filter(None, [options.runtime_python])]
    if len(hosts) > 1:
        raise InputError(f"{' and '.join(hosts)} would each run the graph, and results would clash: name one")
    runtimes = [find_runtime(deployment.runtime) for deployment in options.deployments]
    if hosts and not any(_placed_in(hosts[0], runtime, interpreters).python for runtime in runtimes):
        if runtimes[0].version:
            raise InputError(f"{runtimes[0].name} and {hosts[0]} each name a version: leave one out")
        lacking = (
            f"no torch and no {runtimes[0].package[0]}"
            if needs_torch and torchless
            else f"no {runtimes[0].package[0]}"
        )
        raise InputError(f"{hosts[0]} has {lacking}: install it there, or name another interpreter")
    pythons = [python for python in options.python if python not in torchless]
    return options.but(python=tuple(pythons), runtime_python=next(iter(hosts), None))


def names_something_unavailable(options: Options, outcomes: Sequence[tuple[Cell, Result]]) -> bool:
    """Whether a torch, exporter or runtime that was asked for gave no verdict, for want of something here."""
    groups = [
        *(
            [r for cell, r in outcomes if cell.target.deployment == each]
            for each in options.named_deployments
        ),
        *([r for cell, r in outcomes if cell.target.exporter == name] for name in options.exporter),
        *(
            [r for cell, r in outcomes if cell.torch == version]
            for version in {cell.torch for cell, _ in outcomes}
        ),
    ]
    return any(any(r.transient for r in own) and all(r.status == "skip" for r in own) for own in groups)


def named_torches(options: Options, interpreters: Interpreters) -> list[Torch]:
    named: dict[str, str | None] = dict.fromkeys(options.torch)
    for interpreter in map(interpreters.at, options.python):
        if named.setdefault(interpreter.torch, interpreter.path) != interpreter.path:
            raise InputError(
                f"torch {interpreter.torch} is named twice, and results would clash: run each alone"
            )
    return list(named.items())


def targets_on(
    version: str, options: Options, deployments: Sequence[Deployment], leave_opset: bool = False
) -> Iterator[Target]:
    usual = usual_exporters(version)
    for name, after in deployments:
        runtime = find_runtime(name)
        torch = runtime.stack.torch or version
        exporters = runtime.opsets if runtime.stack.torch else options.exporter or runtime.opsets or usual
        for exporter in exporters:
            fallback = None if leave_opset else EXPORTERS[exporter].usual_opset(version)
            usual_opsets: Sequence[int | None] = [runtime.opsets.get(exporter, fallback)]
            for opset in options.opset or usual_opsets:
                yield Target(torch, exporter, opset, name, after)


def _hosted(cell: Cell, options: Options, interpreters: Interpreters) -> Cell:
    """The cell with its runtime and tools in the interpreters that the user named, as far as those have them."""
    named = [*filter(None, [options.runtime_python, cell.python if options.python else None])]
    if not named or cell.runtime.version or cell.runtime.stack.torch:
        return cell
    runtime = _placed_in(named[0], cell.runtime, interpreters)
    after = tuple(
        dataclasses.replace(tool, python=cell.python)
        if interpreters.at(named[-1]).has(tool) and options.python
        else tool
        for tool in cell.after
    )
    note = f"the interpreter that was named has no {runtime.package[0]}, so the graph ran on everyshape's own"
    return dataclasses.replace(cell, runtime=runtime, after=after, notes=() if runtime.python else (note,))


def _placed_in(python: str, runtime: Runtime, interpreters: Interpreters) -> Runtime:
    """Whatever else it lacks, an interpreter that has the package is used: another's verdict would mislead."""
    is_there = interpreters.at(python).version(*runtime.package) and not runtime.version
    return dataclasses.replace(runtime, python=python) if is_there else runtime
