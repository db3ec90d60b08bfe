"""`check`: the registry's engine, pointed at a user's own model."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from everyshape.api.arguments import read_arguments
from everyshape.api.check_report import CheckReport
from everyshape.api.head_start import head_start
from everyshape.api.job import Job
from everyshape.engine.cell import Cell
from everyshape.engine.settings import Settings
from everyshape.engine.workspace import Workspace
from everyshape.events import Listener
from everyshape.events import ignore as show_nothing
from everyshape.protocol.errors import Unavailable
from everyshape.results.result import Result
from everyshape.scheduler.targets import Choice
from everyshape.search.probe import Probe
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError

_Path = str | os.PathLike[str]


def check(
    model: Any,
    inputs: Mapping[str, str] | None = None,
    dims: Mapping[str, Any] | None = None,
    *,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    where: str | Sequence[str] = (),
    example: Mapping[str, int] | None = None,
    make_inputs: Callable[[dict[str, Any], dict[str, int]], Mapping[str, Any]] | str | None = None,
    constants: Mapping[str, Any] | None = None,
    ignore: str | Sequence[str] = (),
    ignore_padding: Mapping[str, str] | None = None,
    onnx: _Path | None = None,
    against: Any = None,
    samples: _Path | Sequence[_Path] = (),
    map: Mapping[str, str] | None = None,
    only: str | Sequence[str] = (),
    save: _Path | None = None,
    torch: str | Sequence[str] = (),
    python: _Path | Sequence[_Path] = (),
    exporter: str | Sequence[str] = (),
    opset: int | Sequence[int] = (),
    runtime: str | Sequence[str] = (),
    runtime_python: _Path | None = None,
    after: str | Sequence[str] = (),
    custom_ops: _Path | Sequence[_Path] = (),
    shapes: int | None = None,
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
    **export_options: Any,
) -> CheckReport:
    """Compare a model's ONNX graph with eager torch at many shapes.

    `model` is a module, a class or function that builds one, or any text that `everyshape check` takes. It runs in
    other processes, so it and the caller's random state stay as they are. With `args`, `kwargs` and `export_options`
    such as `dynamic_shapes`, it is exported by that very call of `torch.onnx.export`. For a script, `args` is its
    command line. The other arguments are the flags of `everyshape check`, which docs/check.md describes.
    `on_event` hears each step, as an `everyshape.events.Event`. `cache` has no effect, since a result for a user's
    own model is never cached.

    Raises InputError where the arguments or the model itself are at fault.
    """
    job, choice, settings = read_arguments("check", locals())
    try:
        outcomes = run_check(
            job, choice, settings, jobs, Path(reproducers) if reproducers else None, on_event
        )
    except Unavailable as reason:
        raise InputError(str(reason)) from None
    report = CheckReport(tuple(result for _, result in outcomes))
    report.raise_if_invalid()
    return report


def run_check(
    job: Job,
    choice: Choice,
    settings: Settings,
    jobs: int | None,
    reproducers: Path | None,
    listener: Listener,
    replay: Callable[[Case], Sequence[Probe]] = lambda case: (),
) -> list[tuple[Cell | None, Result]]:
    """Each result of one job, with its cell if it has one. Raises InputError, Unavailable or Interrupted."""
    with Workspace(settings, listener) as workspace:
        head_start(workspace, job, choice)
        # The rest of the engine loads while the servers do.
        from everyshape.api.checking import check_job

        return check_job(workspace, job, choice, jobs, reproducers, replay)
