"""Copy each file before a user's code changes it. This runs in the process that runs that code.

Python's own writes are heard through an audit hook. Native code and child processes write unheard, so the files that
they are likely to write are copied beforehand. The host reads the log in `load/overwritten.py`.
"""

from __future__ import annotations

import contextlib
import functools
import json
import mmap
import os
import re
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from everyshape.sources.user_code import is_installed

# Most files that are copied in case they change never do, so those copies may cost about a second.
_MOST_PRECAUTION_BYTES = 2**30
# A project's folder may hold a data set. Listing this many entries takes about a tenth of a second.
_MOST_LISTED = 50_000
# How protobuf spells the entry that names a tensor's data file, up to the length of the name. Reading the bytes
# works where onnx is not installed, and imports nothing in the middle of the user's code.
_DATA_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")
_CACHE_VARIABLE = re.compile(r"(HF|TORCH|KERAS|XDG_[A-Z]+)_HOME|.*_CACHE(_DIR)?")
_STARTS_A_PROGRAM = {"subprocess.Popen": 1, "os.posix_spawn": 1, "os.system": 0}


@dataclass(frozen=True)
class BackupPlan:
    """Where the `copies` and the `log` go, and the folders of the user's project, the working folder first.

    Nothing under `scratch` is the user's. With `undoes`, every change is to be undone, so new files count too.
    """

    copies: str
    log: str
    scratch: str
    roots: tuple[str, ...]
    undoes: bool

    def copy_of(self, path: Path) -> Path:
        """Files keep their places beside each other, so that a graph finds its data."""
        if path.is_relative_to(self.roots[0]):
            return Path(self.copies, path.relative_to(self.roots[0]))
        return Path(self.copies, "elsewhere", *path.parts[1:])


class Before(NamedTuple):
    """A line of the log: a path as it was, with the `stamp` None where there was nothing.

    It was `heard` where the code was seen to write it. `data` are the files that hold a graph's weights.
    """

    path: str
    stamp: list[int] | None
    heard: bool
    data: list[str]


# The other lines of the log: a folder whose entries were all listed, and the start of a child process.
WATCHED, STARTED_A_PROGRAM = "watched", "started a program"
FOLDER_STAMP = [-1]


def stamp_of(path: Path) -> list[int] | None:
    """What differs once a file or a link has been written. A device or a pipe counts as nothing."""
    try:
        status = path.lstat()
    except OSError:
        return None
    if stat.S_ISDIR(status.st_mode):
        return FOLDER_STAMP
    is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
    return [status.st_size, status.st_mtime_ns, status.st_ino] if is_file else None


def is_graph_file(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def graphs_under(root: Path) -> Iterator[Path]:
    """The graphs in a project, the nearest first. Hidden folders and environments are passed over."""
    folders, listed = [root], 0
    while folders and listed < _MOST_LISTED:
        with contextlib.suppress(OSError), os.scandir(folders.pop(0)) as entries:
            for entry in entries:
                listed += 1
                if entry.name.lower().endswith(".onnx"):
                    yield Path(entry.path)
                elif entry.is_dir(follow_symlinks=False) and _is_project_folder(Path(entry.path)):
                    folders.append(Path(entry.path))


def _is_project_folder(path: Path) -> bool:
    is_foreign = path.name.startswith(".") or path.name in ("node_modules", "site-packages", "__pycache__")
    return not is_foreign and path != Path(tempfile.gettempdir())


@functools.cache
def listen(plan: BackupPlan) -> Backups:
    """Start the backups of this process. An audit hook cannot be removed, so they go on until it ends."""
    backups = Backups(plan)
    sys.addaudithook(backups.hear)
    return backups


class Backups:
    """The copies and the log of one process."""

    def __init__(self, plan: BackupPlan) -> None:
        self._plan, self._room = plan, _MOST_PRECAUTION_BYTES
        self._stamps: dict[Path, list[int] | None] = {}
        self._heard: set[Path] = set()
        self._watched: set[Path] = set()
        self._lock, self._is_busy = threading.RLock(), False
        caches = [value for name, value in os.environ.items() if value and _CACHE_VARIABLE.fullmatch(name)]
        self._caches = [Path(os.path.realpath(each)) for each in caches]

    def take_precautions(self) -> None:
        """Copy the project's graphs. Where all is to be undone, copy the files at its top too."""
        with self._working():
            for root in map(Path, self._plan.roots):
                for graph in graphs_under(root):
                    self._note(graph, heard=False)
            for root in map(Path, self._plan.roots):
                self._watch(root)

    def before_writing(self, target: Any) -> None:
        """For a call whose native code is about to write to `target`, which may be a buffer."""
        if isinstance(target, (str, os.PathLike)):
            self.hear("open", (target, None, os.O_WRONLY | os.O_TRUNC))

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Raises OSError where no copy can be made, which stops the write."""
        if event == "open":
            if arguments[2] & (os.O_WRONLY | os.O_RDWR) and not isinstance(arguments[0], int):
                self._opened(arguments[0], arguments[2])
        elif event in ("os.remove", "os.rmdir", "os.mkdir"):
            if arguments[-1] == -1:  # Else the name is within an open folder, as in `shutil.rmtree`.
                self._replaced(arguments[:1], whole_tree=False)
        elif event == "shutil.rmtree":
            self._replaced(arguments[:1], whole_tree=True)
        elif event == "os.rename":
            self._replaced(arguments[:2], whole_tree=True)
        elif event in ("os.link", "os.symlink"):
            self._replaced(arguments[1:2], whole_tree=False)
        elif event == "os.truncate":
            self.before_writing(arguments[0])
        elif event in _STARTS_A_PROGRAM:
            self._started(arguments[_STARTS_A_PROGRAM[event]])

    @contextlib.contextmanager
    def _working(self) -> Iterator[bool]:
        """A block whose own file operations are not heard. It gives False within another such block."""
        with self._lock:
            was_busy, self._is_busy = self._is_busy, True
            try:
                yield not was_busy
            finally:
                self._is_busy = was_busy

    def _opened(self, name: Any, flags: int) -> None:
        with self._working() as is_theirs:
            if is_theirs and (self._plan.undoes or not flags & os.O_APPEND):
                # A data set that is mapped into memory is opened for writing, and then only read.
                path = Path(os.path.realpath(os.fsdecode(name)))
                self._note(path, heard=True, must_copy=bool(flags & os.O_TRUNC))

    def _replaced(self, names: tuple[Any, ...], whole_tree: bool) -> None:
        with self._working() as is_theirs:
            for name in map(os.fsdecode, names) if is_theirs else ():
                path = Path(os.path.realpath(Path(name).parent), Path(name).name)
                self._note(path, heard=True, must_copy=True)
                if self._stamps.get(path) == FOLDER_STAMP:
                    self._watch(path)
                    for inner in path.rglob("*") if whole_tree else ():
                        self._note(inner, heard=True, must_copy=True)

    def _started(self, command: Any) -> None:
        """A program may write any file or folder on its command line."""
        with self._working():
            self._log(STARTED_A_PROGRAM)
            words = command if isinstance(command, (list, tuple)) else [command]
            for word in map(os.fsdecode, words):
                for name in {word, *re.split(r"""[\s=<>;|&'"]+""", word)} - {""}:
                    with contextlib.suppress(OSError, ValueError):  # Most words are no paths.
                        path = Path(os.path.realpath(name))
                        if is_graph_file(path):
                            self._note(path, heard=False, must_copy=True)
                        self._watch(path if path.is_dir() else path.parent)

    def _watch(self, folder: Path) -> None:
        """Only in the project, and not in a folder that other programs write to all the time."""
        is_shared = folder in (Path.home(), Path(tempfile.gettempdir()), Path(folder.anchor))
        if not self._plan.undoes or is_shared or folder in self._watched or not self._is_in_project(folder):
            return
        self._watched.add(folder)
        if folder.is_dir() and self._is_users(folder) and not self._is_in_new_folder(folder / "file"):
            for entry in sorted(folder.iterdir(), key=lambda entry: stamp_of(entry) or []):
                if not entry.name.startswith("."):
                    self._note(entry, heard=False)
            self._log([WATCHED, str(folder)])

    def _note(self, path: Path, heard: bool, must_copy: bool = False) -> None:
        if path in self._heard or not self._is_users(path) or self._is_in_new_folder(path):
            return
        if heard:
            self._watch(path.parent)
            self._heard.add(path)
        stamp = self._stamps.setdefault(path, stamp_of(path))
        is_untouched_file = stamp not in (None, FOLDER_STAMP) and stamp == stamp_of(path)
        data = data_files(path) if is_untouched_file and is_graph_file(path) else []
        if is_untouched_file and (heard or path.suffix != ".py"):
            self._copy(path, must_copy)
        self._log(Before(str(path), stamp, heard, [str(file) for file in data]))
        for file in data:
            self._note(file, heard=False, must_copy=must_copy)

    def _copy(self, path: Path, must_copy: bool) -> None:
        copy, size = self._plan.copy_of(path), path.lstat().st_size
        if os.path.lexists(copy) or not (must_copy or size <= self._room):
            return
        self._room -= size
        draft = copy.with_name(f".{copy.name}.{os.getpid()}")
        try:
            Path(self._plan.copies).mkdir(mode=0o700, parents=True, exist_ok=True)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, draft, follow_symlinks=False)
            draft.replace(copy)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            if must_copy:
                raise OSError(f"everyshape cannot keep a copy of {path} before it changes: {error}") from None

    def _is_in_project(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in self._plan.roots)

    def _is_in_new_folder(self, path: Path) -> bool:
        return any(self._stamps.get(parent, FOLDER_STAMP) is None for parent in path.parents)

    def _is_users(self, path: Path) -> bool:
        """Caches and installed packages are their libraries' own: a download stays, and needs no copy."""
        ours = (self._plan.scratch, Path(self._plan.copies).parent)
        if any(path.is_relative_to(folder) for folder in ours) or is_installed(str(path)):
            return False
        if path.parts[1:2] in (("proc",), ("sys",)) or (path.exists() and stamp_of(path) is None):
            return False
        if is_graph_file(path):
            return True
        if any(path.is_relative_to(cache) for cache in self._caches):
            return False
        if "__pycache__" in path.parts and not self._plan.undoes:
            return False
        root = next((Path(root) for root in self._plan.roots if path.is_relative_to(root)), None)
        is_project = root is not None and root not in (Path.home(), *Path.home().parents)
        return is_project or not any(part.startswith(".") for part in path.parent.parts)

    def _log(self, line: object) -> None:
        with Path(self._plan.log).open("a", encoding="utf-8") as log:
            log.write(json.dumps(line) + "\n")


def data_files(graph: Path) -> list[Path]:
    names = set()
    # An empty file cannot be mapped.
    with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as opened:
        file = opened.enter_context(graph.open("rb"))
        contents = opened.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        for end, digits in [(found.end(), found[1]) for found in _DATA_LOCATION.finditer(contents)]:
            length = sum((digit & 0x7F) << 7 * place for place, digit in enumerate(digits))
            names.add(os.fsdecode(contents[end : end + length]))
    files = (graph.parent / name for name in sorted(names) if ".." not in Path(name).parts)
    return [file for file in files if file != graph and os.path.isfile(file)]  # noqa: PTH113
