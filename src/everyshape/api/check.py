"""`check`: the registry's engine, pointed at a user's own model."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from everyshape.api.check_report import CheckReport
from everyshape.api.runner import Runner, usable_cores
from everyshape.api.subjects import locate, pickle_live
from everyshape.api.targets import Choice, check_cells
from everyshape.diagnose.folders import default_reproducers
from everyshape.engine.cell import Settings
from everyshape.engine.export import read_user_graph
from everyshape.engine.lab import Lab
from everyshape.engine.session import check_memory
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError
from everyshape.spec.quantities import byte_count, seconds, split_commas
from everyshape.spec.subject import Defined, Subject
from everyshape.stacks.build import Announce
from everyshape.stacks.errors import Unavailable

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
) -> CheckReport:
    """Export `model` once per exporter, and compare the graph with eager torch at many shapes.

    `model` is a module, a class or function that builds one, or the text "FILE.py:NAME". It runs in other
    processes, so it and the caller's random state stay as they are. The other arguments are the flags of
    `everyshape check`, which docs/check.md describes.

    Raises InputError where the arguments or the model itself are at fault.
    """
    choice = Choice(
        _words(torch), [str(p) for p in _each(python)], _words(exporter), _each(opset), _words(runtime)
    )
    settings = Settings(
        shapes=shapes,
        seed=seed,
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
        Defined("model"),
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
    with tempfile.TemporaryDirectory(prefix="everyshape-model-") as folder:
        if named:
            subject = named_subject(str(model), case, make_inputs and str(make_inputs), onnx)
        else:
            name = getattr(model, "__name__", type(model).__name__)
            subject = _subject(str(name), case, pickle_live(model, make_inputs, Path(folder)), onnx)
        report = run_check(subject, choice, settings, jobs, cache, Path(reproducers) if reproducers else None)
    report.raise_if_invalid()
    return report


def named_subject(reference: str, case: Case, hook: str | None, onnx: _Path | None) -> Subject:
    return _subject(reference, case, {"name": locate(reference), "hook": hook and locate(hook)}, onnx)


def run_check(
    subject: Subject,
    choice: Choice,
    settings: Settings,
    jobs: int | None,
    cache: bool,
    reproducers: Path | None,
    announce: Announce = lambda message: None,
) -> CheckReport:
    with Lab(settings, announce) as lab:
        cells = check_cells(subject, choice, lab.interpreters)
        check_memory(cells[0], settings.memory)
        cache = cache and not settings.verbose  # A cached result has no chatter to show.
        runner = Runner(lab, jobs=jobs, cache=cache, reproducers=reproducers or default_reproducers())
        at_once = min(len({cell.target.exporter for cell in cells}), jobs or len(cells))
        lab.settings = dataclasses.replace(settings, threads=max(1, min(usable_cores() // at_once, 8)))
        if subject.onnx:
            with contextlib.suppress(Unavailable):  # Each cell is then skipped with the reason.
                read_user_graph(lab, subject.onnx)
        return CheckReport(tuple(runner.run(cells)))


def _subject(name: str, case: Case, origin: dict[str, Any], onnx: _Path | None) -> Subject:
    graph = None if onnx is None else Path(onnx).expanduser()
    if graph is not None and not graph.is_file():
        raise InputError(f"there is no file {graph}: check the path of the ONNX file")
    return Subject(name, case, origin, onnx=graph and graph.absolute())


def _words(given: str | Sequence[str]) -> list[str]:
    return split_commas(str(word).lower() for word in _each(given))


def _each(given: object) -> list[Any]:
    return list(given) if isinstance(given, (list, tuple, range)) else [given]
