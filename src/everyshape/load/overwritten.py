"""The files that a user's code changes while everyshape runs it: `check` keeps the earlier ones, `fix` puts them back.

`sources/backups.py` makes the copies and the log that this reads.
"""

import contextlib
import filecmp
import hashlib
import json
import os
import secrets
import shutil
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil
from filelock import FileLock

from everyshape.engine.workspace import Workspace
from everyshape.events import Notice
from everyshape.sources.backups import (
    FOLDER_STAMP,
    STARTED_A_PROGRAM,
    WATCHED,
    BackupPlan,
    Backups,
    Before,
    data_files,
    graphs_under,
    is_graph_file,
    stamp_of,
)
from everyshape.spec.files import shortest_path
from everyshape.stacks.build import LOCK, acquire
from everyshape.stacks.catalog import cache_folder
from everyshape.wording import some_of

# Set for a script, which may itself call everyshape, and must not wait for the lock that is held on its behalf.
HOLDS_THE_FOLDER = "EVERYSHAPE_HOLDS_FOLDER"
# How long the cache folder keeps anything.
KEPT_DAYS = 30
# As git does, a file is taken to be binary where this much of its start holds a zero byte.
_SNIFFED_BYTES = 8000


def overwritten_folder() -> Path:
    """Where the files that a script replaced are kept, in a folder for each run."""
    return cache_folder() / "overwritten"


class Overwritten(contextlib.AbstractContextManager["Overwritten"]):
    """One job's changes to the user's files. They are settled on exit, and with `undoes` they are undone."""

    def __init__(self, workspace: Workspace, undoes: bool) -> None:
        self._workspace, self._undoes = workspace, undoes
        self._name = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{secrets.token_hex(4)}"
        self._plan: BackupPlan | None = None
        self._before: dict[Path, Before] = {}
        # The stamp of each changed path as the code left it. A later change is someone else's.
        self._left: dict[Path, list[int] | None] | None = None
        self._unheard: set[Path] = set()
        self._started = 0

    def __exit__(self, *exception: object) -> None:
        self.settle()

    def plan(self, *folders: Path) -> BackupPlan:
        """For the process that is to run the user's code. `folders` are the project's, beside the working folder."""
        if self._plan is None:
            log = self._workspace.new_folder().resolve() / "changes.jsonl"
            self._started = log.parent.stat().st_ctime_ns
            roots = dict.fromkeys(str(folder.resolve()) for folder in [Path.cwd(), *folders])
            copies = overwritten_folder().resolve() / self._name
            self._plan = BackupPlan(str(copies), str(log), str(log.parents[1]), tuple(roots), self._undoes)
        return self._plan

    @contextlib.contextmanager
    def running_a_script(self) -> Iterator[None]:
        """The block in which a script runs. What changes in it unheard is taken to be the script's doing."""
        with self.holding_the_folder():
            try:
                yield
            finally:
                with _uninterrupted():
                    self._find_changes(with_unheard=True)

    def holding_the_folder(self) -> contextlib.AbstractContextManager[object]:
        """Runs in one folder take turns to write, so that none takes another's file for its script's."""
        name = hashlib.sha256(os.fsencode(Path.cwd())).hexdigest()[:16]
        if os.environ.get(HOLDS_THE_FOLDER):
            return contextlib.nullcontext()
        try:
            overwritten_folder().mkdir(parents=True, exist_ok=True)
            return acquire(FileLock(overwritten_folder() / f"{name}{LOCK}"), threading.Event())
        except OSError:  # Where the cache cannot be written, the first copy that is needed says so.
            return contextlib.nullcontext()

    def graphs_made(self) -> list[Path]:
        return [path for path in self._left or () if is_graph_file(path) and path.is_file()]

    def settle(self) -> None:
        """Undo the changes, or keep the files that they replaced, and say so. A second call does nothing."""
        if self._plan is None:
            return
        with _uninterrupted(), contextlib.ExitStack() as held:
            if self._left is None:
                self._find_changes(with_unheard=False)
            plan, self._plan = self._plan, None
            if self._undoes and self._left:
                held.enter_context(self.holding_the_folder())
            kept = self._undo(plan) if self._undoes else self._keep_replaced(plan)
            _remove_all_but(Path(plan.copies), kept)
            self._before, self._left = {}, None

    @contextlib.contextmanager
    def replacing(self, files: Iterable[Path]) -> Iterator[None]:
        """A block in which everyshape itself writes these files. Any that it replaces is kept."""
        own = Overwritten(self._workspace, undoes=False)
        with self.holding_the_folder(), _uninterrupted(), own:
            backups = Backups(own.plan())
            for file in files:
                backups.hear("os.remove", (file, -1))
            yield

    def _find_changes(self, with_unheard: bool) -> None:
        assert self._plan is not None
        log, heard, watched, started_a_program = Path(self._plan.log), set(), [], False
        # A process that was killed may have left half a line.
        for line in map(json.loads, log.read_text("utf-8").split("\n")[:-1] if log.exists() else ()):
            if line == STARTED_A_PROGRAM:
                started_a_program = True
            elif line[0] == WATCHED:
                watched.append(Path(line[1]))
            else:
                before = Before(*line)
                self._before.setdefault(Path(before.path), before)
                heard.update([Path(before.path)] if before.heard else [])
        # onnx writes a graph's data in native code.
        heard |= {file for path in heard if is_graph_file(path) for file in data_files(path)}
        changed = [path for path in sorted(heard) if self._is_known(path) and self._has_changed(path)]
        if with_unheard and log.exists():
            beside = [entry for folder in watched for entry in folder.glob("[!.]*")]
            graphs = [graph for root in self._plan.roots for graph in graphs_under(Path(root))]
            others = [p for p in dict.fromkeys([*self._before, *beside, *graphs]) if p not in heard]
            others = [p for p in others if self._has_changed(p) and self._is_scripts(p, started_a_program)]
            changed += _not_open_elsewhere(others)
        new_folders = [path for path in changed if stamp_of(path) == FOLDER_STAMP]
        inside = [inner for folder in new_folders for inner in sorted(folder.rglob("*"))]
        self._left = {path: stamp_of(path) for path in [*changed, *inside]}
        self._unheard = {path for path in self._left if heard.isdisjoint([path, *path.parents])}

    def _is_known(self, path: Path) -> bool:
        """Whether it was listed before the change, or is new. A listing may not have got as far as an old file."""
        return path in self._before or path.lstat().st_ctime_ns >= self._started

    def _stamp_before(self, path: Path) -> list[int] | None:
        return self._before[path].stamp if path in self._before else None

    def _has_changed(self, path: Path) -> bool:
        return stamp_of(path) != self._stamp_before(path)

    def _is_scripts(self, path: Path, started_a_program: bool) -> bool:
        """A text file that changed unheard was saved in an editor, unless the script started a program."""
        assert self._plan is not None
        if path.is_relative_to(self._plan.scratch) or path.is_relative_to(Path(self._plan.copies).parent):
            return False
        if not self._is_known(path):
            return False
        if is_graph_file(path) or any(str(path) in before.data for before in self._before.values()):
            return True
        if path.suffix == ".py":
            return False
        if started_a_program or not path.is_file():
            return started_a_program
        with contextlib.suppress(OSError), path.open("rb") as file:
            return b"\0" in file.read(_SNIFFED_BYTES)
        return False

    def _keep_replaced(self, plan: BackupPlan) -> set[Path]:
        """The copies that stay: each file whose contents are gone, and each graph together with its data."""
        gone = [path for path in self._left or () if self._is_gone(path, plan.copy_of(path))]
        kept = {plan.copy_of(path) for path in gone}
        for path, before in self._before.items():
            whole = [path, *map(Path, before.data)]
            if before.data and not set(gone).isdisjoint(whole):
                for file in whole:
                    if not plan.copy_of(file).exists() and not self._has_changed(file):
                        plan.copy_of(file).parent.mkdir(parents=True, exist_ok=True)
                        shutil.copy2(file, plan.copy_of(file))
                    kept.add(plan.copy_of(file))
        saved = [
            path
            for path in self._before
            if plan.copy_of(path) in kept and os.path.lexists(plan.copy_of(path))
        ]
        if saved:
            place = (
                plan.copy_of(saved[0]) if len(saved) == 1 else os.path.commonpath(map(plan.copy_of, saved))
            )
            self._say(f"the earlier {_names(saved)} is kept for {KEPT_DAYS} days, in {place}")
        self._tell_of_lost([path for path in gone if path not in saved])
        return kept

    def _is_gone(self, path: Path, copy: Path) -> bool:
        if self._stamp_before(path) in (None, FOLDER_STAMP) or copy.is_symlink():
            return False
        return not (copy.exists() and path.is_file() and filecmp.cmp(copy, path, shallow=False))

    def _undo(self, plan: BackupPlan) -> set[Path]:
        """Put everything back. Copies stay of what could not be, and of what may not have been the script's."""
        left = self._left or {}
        ours = [path for path, stamp in left.items() if stamp_of(path) == stamp]
        stuck = [path for path in left if path not in ours and plan.copy_of(path).is_file()]
        aside, displaced, lost = Path(plan.copies, "displaced"), [], []
        for path in sorted(ours, reverse=True):
            was, copy = self._stamp_before(path), plan.copy_of(path)
            if was not in (None, FOLDER_STAMP) and not os.path.lexists(copy):
                lost.append(path)
                continue
            try:
                if path in self._unheard and path.is_file() and "__pycache__" not in path.parts:
                    displaced.append(aside / copy.relative_to(plan.copies))
                    displaced[-1].parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(path, displaced[-1])
                _put_back(path, was, copy)
            except OSError:
                stuck += [path] if copy.is_file() else []
        if displaced:
            self._say(
                f"what another process wrote while the script ran is kept for {KEPT_DAYS} days, in {aside}"
            )
        if stuck:
            self._say(
                f"{_names(stuck)} could not be put back, and is kept for {KEPT_DAYS} days in {plan.copies}"
            )
        self._tell_of_lost(lost)
        return {*displaced, *map(plan.copy_of, stuck)}

    def _tell_of_lost(self, paths: list[Path]) -> None:
        if paths:
            self._say(f"native code or a child process overwrote {_names(paths)}, of which there was no copy")

    def _say(self, text: str) -> None:
        self._workspace.emit(Notice(text))


def _put_back(path: Path, was: list[int] | None, copy: Path) -> None:
    if stamp_of(path) == FOLDER_STAMP:
        path.rmdir()
    if was is None:
        path.unlink(missing_ok=True)
        return
    if was == FOLDER_STAMP:
        path.mkdir(parents=True, exist_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_file() and path.lstat().st_ino == was[-1] and path.lstat().st_nlink > 1:
        shutil.copy2(copy, path)  # Its other names were overwritten too.
        return
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        shutil.copy2(copy, draft, follow_symlinks=False)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _remove_all_but(folder: Path, kept: set[Path]) -> None:
    for path in [*sorted(folder.rglob("*"), reverse=True), folder]:
        with contextlib.suppress(OSError):  # A folder that holds a kept file stays.
            if stamp_of(path) == FOLDER_STAMP:
                path.rmdir()
            elif path not in kept:
                path.unlink()


def _not_open_elsewhere(paths: list[Path]) -> list[Path]:
    """The script has ended, so a file that is still open, such as the log of this very run, is not its own."""
    opened = set()
    for process in psutil.process_iter() if paths else ():
        with contextlib.suppress(psutil.Error):
            opened |= {Path(file.path) for file in process.open_files() if getattr(file, "mode", "w") != "r"}
    return [path for path in paths if not any(file.is_relative_to(path) for file in opened)]


def _names(paths: list[Path]) -> str:
    return some_of([shortest_path(path) for path in paths])


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """A block that Ctrl-C waits for. Only the main thread is ever interrupted."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    endings = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    handlers = {each: signal.signal(each, lambda number, frame: caught.append(number)) for each in endings}
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        for number in caught[:1]:
            signal.raise_signal(number)
