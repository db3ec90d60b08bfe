"""`check`: the registry's engine, pointed at a user's own model."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from everyshape.api.check_report import CheckReport
from everyshape.diagnose.folders import default_reproducers
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.user_file import UserFile
from everyshape.engine.settings import Settings
from everyshape.engine.subject_session import check_memory
from everyshape.engine.workspace import Workspace
from everyshape.events import Listener
from everyshape.events import ignore as show_nothing
from everyshape.protocol.errors import Unavailable
from everyshape.results.result import Result
from everyshape.scheduler.runner import Runner, usable_cores
from everyshape.scheduler.targets import Choice, check_cells
from everyshape.sources.live import LiveModel
from everyshape.sources.named import NamedModel
from everyshape.sources.subject import Subject
from everyshape.spec.case import Case, Definition
from everyshape.spec.errors import InputError
from everyshape.spec.quantities import byte_count, seconds, split_commas

_Path = str | os.PathLike[str]


def check(
    model: Any,
    inputs: Mapping[str, str],
    dims: Mapping[str, Any] | None = None,
    *,
    where: str | Sequence[str] = (),
    example: Mapping[str, int] | None = None,
    make_inputs: Callable[[dict[str, Any], dict[str, int]], Mapping[str, Any]] | str | None = None,
    constants: Mapping[str, Any] | None = None,
    ignore: str | Sequence[str] = (),
    ignore_padding: Mapping[str, str] | None = None,
    onnx: _Path | None = None,
    torch: str | Sequence[str] = (),
    python: _Path | Sequence[_Path] = (),
    exporter: str | Sequence[str] = (),
    opset: int | Sequence[int] = (),
    runtime: str | Sequence[str] = (),
    shapes: int = 600,
    seed: int = 0,
    values: str = "ordinary",
    rtol: float | None = None,
    atol: float | None = None,
    budget: float | str | None = None,
    timeout: float | str = 300,
    memory: int | str | None = None,
    jobs: int | None = None,
    diagnose: bool = True,
    diagnose_time: float | str = 120,
    reproducers: _Path | None = None,
    cache: bool = True,
    verbose: bool = False,
    on_event: Listener = show_nothing,
) -> CheckReport:
    """Export `model` once per exporter, and compare the graph with eager torch at many shapes.

    `model` is a module, a class or function that builds one, or the text "FILE.py:NAME". It runs in other
    processes, so it and the caller's random state stay as they are. The other arguments are the flags of
    `everyshape check`, which docs/check.md describes. `on_event` hears each step, as an `everyshape.events.Event`.
    `cache` has no effect, since a result for a user's own model is never cached.

    Raises InputError where the arguments or the model itself are at fault.
    """
    choice = Choice(
        _words(torch), [str(p) for p in _each(python)], _words(exporter), _each(opset), _words(runtime)
    )
    settings = Settings(
        shapes=shapes,
        seed=seed,
        values=values,
        timeout=seconds(timeout),
        rtol=rtol,
        atol=atol,
        budget=None if budget is None else seconds(budget),
        diagnose=seconds(diagnose_time) if diagnose else 0,
        verbose=verbose,
    )
    if memory is not None:
        settings = dataclasses.replace(settings, memory=byte_count(memory))
    case = Case(
        Definition("model"),
        inputs,
        dims or {},
        _each(where),
        example,
        constants=constants or {},
        ignore=[str(name) for name in _each(ignore)],
        ignore_padding=ignore_padding or {},
    )
    named = isinstance(model, (str, Path))
    if make_inputs is not None and isinstance(make_inputs, str) != named:
        raise InputError("give the model and make_inputs both as objects, or both as 'FILE.py:NAME'")
    if not named and (choice.torches or choice.pythons):
        raise InputError(
            "a live model runs on this interpreter's torch: for another, name it as 'FILE.py:NAME'"
        )
    graph = None if onnx is None else UserFile.find(Path(onnx))
    with contextlib.ExitStack() as copies:
        if named:
            subject = Subject(str(model), case, NamedModel.find(str(model), make_inputs and str(make_inputs)))
        else:
            name = getattr(model, "__name__", type(model).__name__)
            subject = Subject(str(name), case, copies.enter_context(LiveModel.copied(model, make_inputs)))
        folder = Path(reproducers) if reproducers else None
        outcomes = run_check(subject, graph, choice, settings, jobs, folder, on_event)
    report = CheckReport(tuple(result for _, result in outcomes))
    report.raise_if_invalid()
    return report


def run_check(
    subject: Subject,
    graph: UserFile | None,
    choice: Choice,
    settings: Settings,
    jobs: int | None,
    reproducers: Path | None,
    listener: Listener,
) -> list[tuple[Cell, Result]]:
    """Each cell of one model, with its result."""
    with Workspace(settings, listener) as workspace:
        cells = check_cells(subject, choice, workspace.interpreters, graph)
        check_memory(cells[0], settings.memory)
        runner = Runner(workspace, jobs=jobs, cache=False, reproducers=reproducers or default_reproducers())
        at_once = min(len({cell.target.exporter for cell in cells}), jobs or len(cells))
        workspace.settings = dataclasses.replace(settings, threads=max(1, min(usable_cores() // at_once, 8)))
        if graph:
            with contextlib.suppress(Unavailable):  # Each cell is then skipped with the reason.
                graph.describe(workspace)
        return list(zip(cells, runner.run(cells), strict=True))


def _words(given: str | Sequence[str]) -> list[str]:
    return split_commas(str(word).lower() for word in _each(given))


def _each(given: object) -> list[Any]:
    return list(given) if isinstance(given, (list, tuple, range)) else [given]
