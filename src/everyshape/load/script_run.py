"""Run a user's export script, and find the graphs that it left for each of its exports."""

import contextlib
import difflib
import json
import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from everyshape.engine.graphs.files import describe_file
from everyshape.engine.workspace import Workspace
from everyshape.exporters import TORCH_ALONE
from everyshape.graph_sources import SideOf
from everyshape.load.merged import MergedFile
from everyshape.load.overwritten import HOLDS_THE_FOLDER, Overwritten
from everyshape.processes.launch import run_to_its_end
from everyshape.protocol import example as names
from everyshape.protocol.channel import dumps, loads
from everyshape.protocol.example import ExportArguments, ExportRecord, Script, ScriptChanges
from everyshape.protocol.graph import Artifact
from everyshape.spec.errors import InputError
from everyshape.stacks.interpreters import Interpreter

# Of what a script printed, to show where it ends without a traceback.
_LAST_LINES, _LAST_BYTES = 12, 4000
# A script may train or download, and is one step for `--timeout` only in name.
_STEPS_IN_A_SCRIPT = 12


class Left(NamedTuple):
    """A graph that is to be checked. It `lasts` where it is a file of the script's, and not our copy.

    It `is_guessed` where only the names and ranks of its inputs and outputs say that it comes from its export.
    """

    path: Path
    artifact: Artifact
    lasts: bool = True
    is_guessed: bool = False
    side_of: SideOf | None = None


@dataclass
class ScriptExport:
    """One export that was made: its record, its folder, the graph as it was written, and what is `left` of that."""

    record: ExportRecord
    folder: Path
    written: Left | None
    left: list[Left] = field(default_factory=list)

    @property
    def number(self) -> int:
        return int(self.folder.name)


@dataclass
class ScriptRun:
    """All that a script made: its `exports`, the `strays` that come from none, and the `damaged` files with why.

    `stopped_in` is the export whose error ended it.
    """

    exports: list[ScriptExport]
    stopped_in: ScriptExport | None = None
    strays: list[Path] = field(default_factory=list)
    damaged: dict[Path, str] = field(default_factory=dict)


def run_script(
    workspace: Workspace,
    interpreter: Interpreter,
    job: Script | ExportArguments,
    overwritten: Overwritten,
    changes: ScriptChanges,
) -> ScriptRun:
    """Raises InputError where the script makes nothing, or ends in an error other than that of an export."""
    folder, is_script = workspace.new_folder(), isinstance(job, Script)
    homes = [Path(job.name).parent] if isinstance(job, Script) and not job.is_module else []
    (folder / names.JOB).write_bytes(dumps((job, overwritten.plan(*homes) if is_script else None, changes)))
    lent = folder / names.LENT_PACKAGES / "cloudpickle"
    shutil.copytree(Path(cloudpickle.__file__).parent, lent, ignore=shutil.ignore_patterns("__pycache__"))
    seconds = workspace.options.timeout * (_STEPS_IN_A_SCRIPT if is_script else 1)

    def import_ahead() -> None:
        """An export leaves a core idle, on which a fork server can import the model's libraries."""
        with contextlib.suppress(FileNotFoundError):
            libraries = tuple((folder / names.LIBRARIES).read_text("utf-8").split())
            (folder / names.LIBRARIES).unlink()
            workspace.workers.warm_up(interpreter, TORCH_ALONE.importing(libraries), "dry_run")

    with (folder / "output").open("w+b") as output:
        log = sys.__stderr__.fileno() if workspace.options.verbose and sys.__stderr__ else output.fileno()
        with overwritten.running_a_script() if is_script else contextlib.nullcontext():
            code = run_to_its_end(
                interpreter, ["capture", str(folder)], log, seconds, {HOLDS_THE_FOLDER: "1"}, import_ahead
            )
        output.seek(max(0, output.seek(0, os.SEEK_END) - _LAST_BYTES))
        printed = "\n".join(output.read().decode(errors="replace").splitlines()[-_LAST_LINES:])
    name = job.name if isinstance(job, Script) else "the export"
    run = ScriptRun(_exports_in(workspace, folder))
    has_raised = (folder / names.TRACEBACK).exists()
    # A script may also catch the error of an export, and then exit with a code of its own.
    gave_up = bool(code and code > 0 and not has_raised and run.exports and run.exports[-1].record.failure)
    if gave_up or (folder / names.EXPORT_RAISED).exists():
        run.stopped_in = run.exports[-1]
    elif has_raised:
        raise InputError(
            f"{name} raised an error; fix that first:\n{(folder / names.TRACEBACK).read_text('utf-8')}"
        )
    elif code != 0:
        ending = f"ended with code {code}" if code else f"was stopped after {seconds:g} s: raise --timeout"
        raise InputError(f"{name} {ending}" + (f". It printed:\n{printed}" if printed else ""))
    if is_script:
        _find_files(workspace, folder, run, overwritten.graphs_made())
    if not (run.exports or run.strays or run.damaged):
        raise InputError(
            f"{name} exported nothing: it called no exporter, and wrote no .onnx file. "
            f"Give it its arguments after --, or name a model in it, like {name}:Model"
        )
    for export in run.exports:
        export.left = export.left or ([export.written] if export.written else [])
    return run


def _exports_in(workspace: Workspace, folder: Path) -> list[ScriptExport]:
    exports: list[ScriptExport] = []
    while (file := folder / str(len(exports)) / names.RECORD).exists():
        record: ExportRecord = loads(file.read_bytes())
        graph = None if record.graph is None else file.parent / names.GRAPH / record.graph
        exports.append(
            ScriptExport(
                record, file.parent, Left(graph, describe_file(workspace, graph), False) if graph else None
            )
        )
    return exports


def _find_files(workspace: Workspace, folder: Path, run: ScriptRun, made: list[Path]) -> None:
    """Give each graph that the script left to the export that it comes from."""
    lines = (folder / names.JOURNAL).read_text(encoding="utf-8").splitlines()
    heard = [
        (Path(path).resolve(), number, is_certain) for path, number, is_certain in map(json.loads, lines)
    ]
    origins: dict[Path, int | None] = {path: number for path, number, _ in heard}
    certain = {path: is_certain for path, _, is_certain in heard}
    origins.update({path.resolve(): None for path in made if path.resolve() not in origins})
    exports = list(enumerate(run.exports))
    own = {
        Path(export.record.file).resolve() for _, export in exports if export.record.file and export.written
    }
    for path, origin in ((path, origin) for path, origin in origins.items() if path.is_file()):
        try:
            info = describe_file(workspace, path)
        except InputError as error:
            run.damaged[path] = str(error)
            continue
        merged = MergedFile(workspace, path, info)
        written = {number: export.written.artifact for number, export in exports if export.written}
        if info.switch and (parts := merged.parts_among(written)):
            for has_cache, number in parts.items():
                side = merged.side(has_cache, written[number].inputs)
                left = Left(side, describe_file(workspace, side), side_of=merged.side_of(has_cache))
                run.exports[number].left.append(left)
            continue
        _, owner = max(
            exports, key=lambda each: _kinship(path, info, each[1], each[0] == origin), default=(0, None)
        )
        if (
            owner
            and owner.written
            and (path in own or _is_derived(info, owner.written.artifact, origin is not None))
        ):
            is_known = path in own or certain.get(path) or info.digest == owner.written.artifact.digest
            owner.left.append(Left(path, info, is_guessed=not is_known))
        else:
            run.strays.append(path)


def _kinship(path: Path, info: Artifact, export: ScriptExport, was_heard: bool) -> tuple[object, ...]:
    if export.written is None:
        return (False,)
    written, file = export.written.artifact, export.record.file or ""
    same_names = (set(info.inputs), set(info.outputs)) == (set(written.inputs), set(written.outputs))
    shared = difflib.SequenceMatcher(a=path.stem, b=Path(file).stem).ratio()
    return True, info.digest == written.digest, same_names, was_heard, shared, export.number


def _is_derived(info: Artifact, written: Artifact, was_heard: bool) -> bool:
    """Whether a graph has an export's inputs and some of its outputs, perhaps renamed. A piece cut from one has not."""

    def ranks(each: Artifact) -> list[object]:
        return [
            len(dims or ())
            for dims in [*(value.dims for value in each.inputs.values()), *each.output_dims.values()]
        ]

    by_name = set(info.inputs) <= set(written.inputs) and not set(info.outputs).isdisjoint(written.outputs)
    return by_name or (was_heard and ranks(info) == ranks(written))
