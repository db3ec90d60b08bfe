"""Run a user's export script, and find the graphs that it left for each of its exports."""

import contextlib
import difflib
import json
import os
import shutil
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from everyshape.engine.graphs.files import describe_file
from everyshape.engine.workspace import Workspace
from everyshape.events import Notice
from everyshape.processes.launch import run_to_its_end
from everyshape.protocol import example as names
from everyshape.protocol.channel import dumps, loads
from everyshape.protocol.example import ExportArguments, ExportRecord, Script
from everyshape.protocol.graph import GraphInfo
from everyshape.spec.errors import InputError
from everyshape.stacks.interpreters import Interpreter

_LAST_LINES, _LAST_BYTES = 12, 4000
# A script may train or download, and is one step for `--timeout` only in name.
_STEPS_IN_A_SCRIPT = 12


class Left(NamedTuple):
    """A graph that is to be checked. It `lasts` where it is a file of the script's, and not our copy."""

    path: Path
    info: GraphInfo
    lasts: bool = True


@dataclass
class Export:
    """One export that was made: its record, its folder, the graph as it was written, and what is `left` of that."""

    record: ExportRecord
    folder: Path
    written: Left | None
    left: list[Left] = field(default_factory=list)


def run_script(
    workspace: Workspace, interpreter: Interpreter, job: Script | ExportArguments, may_fail: bool
) -> list[Export]:
    """Raises InputError where the script raises or exports nothing, unless it `may_fail` in an export."""
    folder, started = workspace.new_folder(), time.time()
    (folder / names.JOB).write_bytes(dumps(job))
    lent = folder / names.LENT_PACKAGES / "cloudpickle"
    shutil.copytree(Path(cloudpickle.__file__).parent, lent, ignore=shutil.ignore_patterns("__pycache__"))
    seconds = workspace.settings.timeout * (_STEPS_IN_A_SCRIPT if isinstance(job, Script) else 1)
    with (folder / "output").open("w+b") as output:
        log = sys.__stderr__.fileno() if workspace.settings.verbose and sys.__stderr__ else output.fileno()
        code = run_to_its_end(interpreter, ["capture", str(folder)], log, seconds)
        output.seek(max(0, output.seek(0, os.SEEK_END) - _LAST_BYTES))
        printed = "\n".join(output.read().decode(errors="replace").splitlines()[-_LAST_LINES:])
    name = job.name if isinstance(job, Script) else "the export"
    exports = _exports_in(workspace, folder)
    if (folder / names.TRACEBACK).exists():
        ended_in_export = (folder / names.EXPORT_RAISED).exists()
        if may_fail and ended_in_export:
            return exports[-1:]
        advice = "in its export, which `everyshape fix` may repair" if ended_in_export else "; fix that first"
        raise InputError(
            f"{name} raised an error{' ' * ended_in_export}{advice}:\n{(folder / names.TRACEBACK).read_text('utf-8')}"
        )
    if code != 0:
        ending = f"ended with code {code}" if code else f"was stopped after {seconds:g} s: raise --timeout"
        raise InputError(f"{name} {ending}" + (f". It printed:\n{printed}" if printed else ""))
    if isinstance(job, Script):
        _find_files(workspace, folder, exports, started)
        for export in (export for export in exports if export.record.failure):
            workspace.emit(
                Notice(
                    f"{name} went on after a {export.record.exporter} export failed: {export.record.failure}"
                )
            )
        exports = [export for export in exports if export.written]
    if not exports:
        raise InputError(
            f"{name} exported nothing: it made no call of torch.onnx.export that succeeded in its own process. "
            f"Give it its arguments after --, or name a model in it, like {name}:Model"
        )
    for export in exports:
        export.left = export.left or ([export.written] if export.written else [])
    return exports


def _exports_in(workspace: Workspace, folder: Path) -> list[Export]:
    exports: list[Export] = []
    while (file := folder / str(len(exports)) / names.RECORD).exists():
        record: ExportRecord = loads(file.read_bytes())
        graph = None if record.graph is None else file.parent / names.GRAPH / record.graph
        exports.append(
            Export(
                record, file.parent, Left(graph, describe_file(workspace, graph), False) if graph else None
            )
        )
    return exports


def _find_files(workspace: Workspace, folder: Path, exports: list[Export], started: float) -> None:
    """Give each graph that the script left to the export that it comes from."""
    lines = (folder / names.JOURNAL).read_text(encoding="utf-8").splitlines()
    origins: dict[Path, int | None] = {
        Path(path).resolve(): number for path, number in map(json.loads, lines)
    }
    # A tool in C++, or in another process, opens its files unheard.
    for home in dict.fromkeys([Path.cwd(), *(path.parent for path in origins)]):
        with contextlib.suppress(OSError):
            fresh = [
                path.resolve() for path in sorted(home.glob("*.onnx")) if path.stat().st_mtime >= started
            ]
            origins.update({path: None for path in fresh if path not in origins})
    own = {Path(export.record.file).resolve() for export in exports if export.record.file and export.written}
    for path, origin in origins.items():
        if not path.is_file() or not any(export.written for export in exports):
            continue
        try:
            info = describe_file(workspace, path)
        except InputError as error:
            if path in own:
                raise
            workspace.emit(Notice(f"not checked: {error}"))
            continue
        _, owner = max(enumerate(exports), key=lambda each: _kinship(path, info, each[1], each[0] == origin))
        if not owner.written or not (
            path in own or _is_derived(info, owner.written.info, origin is not None)
        ):
            workspace.emit(
                Notice(f"not checked: {path} is like no export. `everyshape check {path}` checks it alone")
            )
        elif all(info.digest != left.info.digest for left in owner.left):
            owner.left.append(Left(path, info))


def _kinship(path: Path, info: GraphInfo, export: Export, was_heard: bool) -> tuple[object, ...]:
    if export.written is None:
        return (False,)
    written, file = export.written.info, export.record.file or ""
    same_names = (set(info.inputs), set(info.outputs)) == (set(written.inputs), set(written.outputs))
    shared = difflib.SequenceMatcher(a=path.stem, b=Path(file).stem).ratio()
    return True, info.digest == written.digest, same_names, was_heard, shared, int(export.folder.name)


def _is_derived(info: GraphInfo, written: GraphInfo, was_heard: bool) -> bool:
    """Whether a graph has an export's inputs and some of its outputs, perhaps renamed. A piece cut from one has not."""

    def ranks(each: GraphInfo) -> list[object]:
        return [
            len(dims or ())
            for dims in [*(value.dims for value in each.inputs.values()), *each.output_dims.values()]
        ]

    by_name = set(info.inputs) <= set(written.inputs) and not set(info.outputs).isdisjoint(written.outputs)
    return by_name or (was_heard and ranks(info) == ranks(written))
