"""The process in which a user's script runs, or one export with the caller's arguments."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

import torch

from everyshape.protocol.channel import loads
from everyshape.protocol.example import EXPORT_RAISED, JOB, TRACEBACK, ExportArguments, Script
from everyshape.sources.backups import listen
from everyshape.sources.user_code import users_traceback
from everyshape.worker.building import build
from everyshape.worker.capture.lineage import is_program
from everyshape.worker.capture.recorder import Recorder


def main(folder: Path) -> None:
    job: Script | ExportArguments
    job, plan, changes = loads((folder / JOB).read_bytes())
    backups = listen(plan) if plan else None
    if backups:
        backups.take_precautions()
    recorder = Recorder(folder, backups, changes)
    try:
        if isinstance(job, Script):
            recorder.install()
            _run(job)
        else:
            model, args, kwargs, options = job.source.load().model
            is_built = isinstance(model, torch.nn.Module) or is_program(model)
            model = model if is_built else build(model)
            recorder.install()
            keywords = {"kwargs": kwargs} if kwargs else {}
            try:
                torch.onnx.export(model, args, str(folder / "model.onnx"), **keywords, **options)
            except Exception:
                if not recorder.count:  # Else it is the exporter's, and in the record.
                    raise
    except Exception as error:
        (folder / TRACEBACK).write_text(users_traceback(error), encoding="utf-8", errors="backslashreplace")
        if recorder.failure is not None and recorder.failure in (error, error.__cause__, error.__context__):
            (folder / EXPORT_RAISED).touch()
        sys.exit(1)


def _run(script: Script) -> None:
    sys.argv[:] = [script.name, *script.arguments]
    if script.is_module:
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(script.name, run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, str(Path(script.name).resolve().parent))
        runpy.run_path(str(Path(script.name).absolute()), run_name="__main__")
