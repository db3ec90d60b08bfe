"""Choose the interpreter for a torch, a runtime or a tool, and learn what it has installed."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from everyshape.events import Listener, Notice, ignore
from everyshape.protocol.errors import Unavailable
from everyshape.spec.errors import InputError
from everyshape.stacks.build import ensure_built, remove
from everyshape.stacks.catalog import STACKS, Program, Runtime, Stack, python_in
from everyshape.stacks.gpu import Gpu, list_gpus, require_gpu

# Listing the packages takes under a second, but a network drive can make it take far longer.
_INSPECTION_SECONDS = 120
# Reads folder names where it can: parsing every METADATA file would cost more than a cached run.
_LIST_PACKAGES = """
import importlib.metadata, importlib.util, json, os, sys
found = {}
for folder in reversed([entry for entry in sys.path if entry and os.path.isdir(entry)]):
    for entry in os.listdir(folder):
        if entry.endswith(".dist-info") and "-" in entry[:-10]:
            name, _, found[name] = entry[:-10].rpartition("-")
        elif entry.endswith(".egg-info"):
            package = importlib.metadata.Distribution.at(os.path.join(folder, entry))
            found[package.metadata["Name"] or entry] = package.version
for_node = os.path.join(sys.prefix, "node_modules", "onnxruntime-web", "package.json")
if os.path.isfile(for_node):
    found["onnxruntime-web"] = json.load(open(for_node, "rb"))["version"]
homes = [importlib.util.find_spec(name) for name in ("torch", "onnx", "onnxscript", "onnx_ir", "onnxruntime")]
checkout = any(home and home.origin and "-packages" not in home.origin.split(os.sep)[-3] for home in homes)
print("\\n" + json.dumps([sys.version_info[:2], found, checkout]))
"""


@dataclass(frozen=True)
class Interpreter:
    """A Python and what it has installed. `has_checkout` where a library under test is a folder of sources."""

    path: str
    packages: dict[str, str] = field(compare=False, repr=False)
    stack: Stack | None = field(default=None, compare=False)
    has_checkout: bool = field(default=False, compare=False)

    def version(self, *names: str) -> str | None:
        """The version of the first of these packages that is installed."""
        return next(filter(None, (self.packages.get(canonicalize_name(name)) for name in names)), None)

    def has(self, program: Program) -> bool:
        return bool(self.version(*program.package)) and all(map(self.version, program.also_needs))

    def meets(self, requirement: str) -> bool:
        try:
            wanted = Requirement(requirement)
        except InvalidRequirement:
            raise InputError(f"cannot read the requirement {requirement!r}: write it as for pip") from None
        version = self.version(wanted.name)
        return version is not None and wanted.specifier.contains(version, prereleases=True)

    def lacks(self, requirements: Sequence[str]) -> str | None:
        """What to tell a user where some of these are not installed."""
        missing = [need for need in dict.fromkeys(requirements) if not self.meets(need)]
        advice = f"this needs {' and '.join(missing)} beside torch: pip install {' '.join(missing)}"
        return advice if missing else None

    @property
    def torch(self) -> str:
        """torch's version, less its local suffix."""
        return (self.version("torch") or "").partition("+")[0]

    def environment(self) -> dict[str, str]:
        return _environment(self.stack)


class Interpreters:
    """The interpreters of one run. A stack is built on first use, and kept from being removed until `close`."""

    def __init__(self, listener: Listener = ignore, stopping: threading.Event | None = None) -> None:
        self._listener, self._stopping = listener, stopping
        self._known: dict[str, Interpreter | Unavailable] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._in_use: dict[str, contextlib.ExitStack] = {}
        self.gpus: Callable[[], list[Gpu]] = functools.cache(list_gpus)

    def close(self) -> None:
        while self._in_use:
            self._in_use.popitem()[1].close()
        self._known.clear()

    def remove(self, stack: Stack) -> None:
        """Remove a stack that this run is done with, unless another run is using it."""
        self._known.pop(str(stack.interpreter), None)
        if held := self._in_use.pop(str(stack.interpreter), None):
            held.close()
        try:
            remove(stack)
        except InputError as refusal:
            self._listener(Notice(str(refusal)))

    def current(self) -> Interpreter:
        return self._get(sys.executable, None)

    def of_stack(self, stack: Stack) -> Interpreter:
        return self._get(str(stack.interpreter), stack)

    def at(self, python: str) -> Interpreter:
        """An interpreter that the user named. A virtual environment's folder will do."""
        path = Path(python).expanduser()
        found = shutil.which(python_in(path) if path.is_dir() else path)
        if found is None:
            raise InputError(f"there is no interpreter at {python}: give --python the path of a Python")
        try:
            return self._get(str(Path(found).absolute()), None)
        except Unavailable as reason:
            raise InputError(f"{reason}: give --python the path of a Python 3.9 or later") from None

    def hosting(self, program: Program) -> Interpreter:
        """The one that was named for a runtime or a tool, else the current one if it has that, else its stack."""
        if program.python:
            return self.at(program.python)
        if self.hosts_itself(program):
            return self.current()
        if isinstance(program, Runtime) and program.driver:
            require_gpu(program, self.gpus())
        return self.of_stack(program.stack)

    def hosts_itself(self, program: Program) -> bool:
        is_pinned = isinstance(program, Runtime) and (program.version or program.stack.torch)
        return not is_pinned and self.current().has(program)

    def reads_graphs_itself(self) -> bool:
        # onnx-ir is no dependency of everyshape, since installing it would replace an older onnx or ml_dtypes.
        return all(map(self.current().meets, ("onnx>=1.16", "onnx-ir>=0.1.12")))

    def for_graphs(self) -> Interpreter:
        return self.current() if self.reads_graphs_itself() else self.of_stack(STACKS["onnxruntime"])

    def _get(self, path: str, stack: Stack | None) -> Interpreter:
        with self._locks[path]:
            if path not in self._known:
                try:
                    if stack is not None:
                        self._in_use[path] = ensure_built(stack, self._listener, self._stopping)
                    self._known[path] = _inspect(path, stack)
                except Unavailable as reason:
                    self._known[path] = reason
        known = self._known[path]
        if isinstance(known, Unavailable):
            raise Unavailable(*known.args)
        return known


def _environment(stack: Stack | None) -> dict[str, str]:
    if stack is None:
        return dict(os.environ)
    inherited = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")
    }
    return {**inherited, **stack.env}


def _inspect(python: str, stack: Stack | None) -> Interpreter:
    try:
        done = subprocess.run(
            [python, "-c", "import sys; sys.path = [entry for entry in sys.path if entry]" + _LIST_PACKAGES],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            env=_environment(stack),
            timeout=_INSPECTION_SECONDS,
            check=True,
        )
        version, packages, checkout = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise Unavailable(f"{python} does not start as a Python interpreter") from None
    if version < [3, 9]:
        raise Unavailable(f"{python} is older than Python 3.9")
    return Interpreter(python, {canonicalize_name(name): v for name, v in packages.items()}, stack, checkout)
