"""The stacks, runtimes and tools that stacks.toml declares."""

import hashlib
import json
import os
import re
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import platformdirs
from packaging.version import InvalidVersion, Version

from everyshape.spec.errors import InputError, hint
from everyshape.spec.runtime_names import split_runtime

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def cache_folder() -> Path:
    return Path(os.environ.get("EVERYSHAPE_CACHE") or platformdirs.user_cache_path("everyshape")).absolute()


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def at_least(version: str, least: str) -> bool:
    """Whether a release is `least` or a later one. A name such as "latest" is."""
    try:
        return Version(version).release >= Version(least).release
    except InvalidVersion:
        return True


@dataclass(frozen=True)
class Stack:
    """A pinned Python environment. stacks.toml explains the fields."""

    name: str
    python: str
    packages: list[str]
    gigabytes: float
    exclude: list[str] = field(default_factory=list)
    npm: list[str] = field(default_factory=list)
    then: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    opsets: list[int] = field(default_factory=list)
    dynamo: bool = False

    @property
    def folder(self) -> Path:
        """Where it is built. The name comes from the pins, so that two releases of everyshape can share a cache."""
        recipe = json.dumps([self.python, self.packages, self.exclude, self.then, *self.npm])
        stacks = Path(os.environ.get("EVERYSHAPE_STACKS") or cache_folder() / "stacks").absolute()
        return stacks / f"{self.name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"

    @property
    def interpreter(self) -> Path:
        return python_in(self.folder)

    @property
    def torch(self) -> str | None:
        """The torch version that this stack installs: a number, "latest", or None."""
        return self.version_of("torch")

    def version_of(self, package: str) -> str | None:
        pins = [pin.partition("==") for pin in self.packages]
        return next((version or "latest" for name, _, version in pins if name == package), None)


@dataclass(frozen=True, kw_only=True)
class Program:
    """Something that a graph is given to, and where it comes from. stacks.toml explains the fields."""

    name: str
    about: str
    stack: Stack
    package: list[str]
    also_needs: list[str] = field(default_factory=list)
    # The interpreter that the user named for it, in place of the current one and the stack.
    python: str | None = None


@dataclass(frozen=True, kw_only=True)
class Tool(Program):
    """The host's description of something that rewrites graphs."""

    function: str
    imports: list[str]


@dataclass(frozen=True, kw_only=True)
class Runtime(Program):
    """The host's description of something that runs graphs."""

    module: str
    runs_on: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    driver: int | None = None
    capability: float = 0
    one_pass_variance_before: str = "0"
    rounds_as_typed: bool = False
    with_tf32: dict[str, Any] = field(default_factory=dict)
    probed: bool = False
    fatal_errors: str | None = None
    transient_errors: str | None = None
    opsets: dict[str, int] = field(default_factory=dict)
    slow_start: bool = False
    apart_from_torch: bool = False
    gives_values: bool = True
    shows_values: bool = False
    graph_source: str = "export"
    reference: str = "eager"
    opt_in: bool = False
    matrix_families: list[str] = field(default_factory=list)
    default_families: list[str] = field(default_factory=list)
    versions: list[dict[str, Any]] = field(default_factory=list)
    older: list[str] = field(default_factory=list)

    @property
    def service(self) -> str:
        return f"runtimes.{self.module}"

    @property
    def version(self) -> str | None:
        """The version that was asked for by name."""
        return split_runtime(self.name)[1]


_DECLARED = tomllib.loads(Path(__file__).with_name("stacks.toml").read_text(encoding="utf-8"))
DEFAULT_TORCH: str = _DECLARED["default_torch"]
STACKS: dict[str, Stack] = {name: Stack(name, **entry) for name, entry in _DECLARED["stacks"].items()}
RUNTIMES = {
    name: Runtime(name=name, **{**entry, "stack": STACKS[entry["stack"]]})
    for name, entry in _DECLARED["runtimes"].items()
}
TOOLS = {
    name: Tool(name=name, **{**entry, "stack": STACKS[entry["stack"]]})
    for name, entry in _DECLARED["tools"].items()
}
TORCH_STACKS: dict[str, Stack] = {
    name.removeprefix("torch-"): s for name, s in STACKS.items() if name.startswith("torch-")
}


def torch_version(asked: str) -> str:
    """The pinned version that `2.13`, `2.13.0` or `latest` means."""
    wanted = asked.strip().lower().removeprefix("torch").lstrip("-=v ").partition("+")[0]
    matches = [version for version in TORCH_STACKS if wanted in (version, version.rpartition(".")[0] or None)]
    if not matches:
        raise InputError(
            f"there is no pinned stack for torch {asked!r}: choose from {', '.join(TORCH_STACKS)}, "
            "or name an interpreter that has it with --python"
        )
    return matches[0]


def find_tool(name: str) -> Tool:
    if name not in TOOLS:
        raise InputError(f"unknown tool {name!r}: {hint(name, TOOLS)}")
    return TOOLS[name]


def find_runtime(name: str) -> Runtime:
    """The runtime of this name. With a version, it has a stack of its own. Raises InputError."""
    kind, version = split_runtime(name)
    if kind not in RUNTIMES:
        advice = f"it is a tool, so write --after {kind}" if kind in TOOLS else hint(kind, RUNTIMES)
        raise InputError(f"unknown runtime {kind!r}: {advice}")
    runtime = RUNTIMES[kind]
    if version is None:
        return runtime
    if not runtime.versions:
        raise InputError(f"{kind} comes in one version only: leave out @{version}")
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){1,2}", version):
        raise InputError(f"cannot read the version in {name!r}: write it like {kind}@1.20")
    era = next((era for era in runtime.versions if at_least(version, era["from"])), None)
    if era is None:
        raise InputError(f"{name} is too old: the first that can be built is {runtime.versions[-1]['from']}")
    stack = Stack(name, era["python"], era["packages"], runtime.stack.gigabytes)
    if runtime.stack.npm:
        stack = replace(stack, npm=[f"{runtime.package[0]}@{version}"])
    else:
        stack = replace(stack, packages=[f"{runtime.package[0]}=={version}.*", *stack.packages])
    return replace(runtime, name=name, stack=stack, apart_from_torch=True)


def known_stacks() -> list[Stack]:
    """Those of stacks.toml, and those that were built for a version of a runtime."""
    folders = STACKS[f"torch-{DEFAULT_TORCH}"].folder.parent.glob("*@*-????????")
    return [
        *STACKS.values(),
        *map(find_stack, sorted({folder.name.rpartition("-")[0] for folder in folders})),
    ]


def find_stack(asked: str) -> Stack:
    if asked in STACKS:
        return STACKS[asked]
    if "@" in asked:
        return find_runtime(asked).stack
    if asked[:1].isdigit() or asked.startswith(("torch", "latest")):
        return TORCH_STACKS[torch_version(asked)]
    raise InputError(f"there is no stack {asked!r}: {hint(asked, STACKS)}")
