"""The stacks and runtimes that stacks.toml declares."""

import hashlib
import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from everyshape.spec.errors import InputError, hint

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def cache_folder() -> Path:
    return Path(os.environ.get("EVERYSHAPE_CACHE") or platformdirs.user_cache_path("everyshape")).absolute()


@dataclass(frozen=True)
class Stack:
    name: str
    python: str
    packages: list[str]
    gigabytes: float
    exclude: list[str] = field(default_factory=list)
    then: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    opsets: list[int] = field(default_factory=list)
    dynamo: bool = False

    @property
    def folder(self) -> Path:
        """Named after the pins, so that two releases of everyshape can share a cache."""
        recipe = json.dumps([self.python, self.packages, self.exclude, self.then])
        stacks = Path(os.environ.get("EVERYSHAPE_STACKS") or cache_folder() / "stacks").absolute()
        return stacks / f"{self.name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"

    @property
    def interpreter(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def torch(self) -> str | None:
        """The torch version that this stack installs: a number, "latest", or None."""
        pins = [pin.partition("==") for pin in self.packages]
        return next((version or "latest" for name, _, version in pins if name == "torch"), None)


@dataclass(frozen=True)
class Runtime:
    name: str
    module: str
    stack: str
    package: list[str]
    also_needs: list[str] = field(default_factory=list)
    runs_on: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    driver: str | None = None
    opsets: dict[str, int] = field(default_factory=dict)
    slow_start: bool = False
    apart_from_torch: bool = False
    trains: bool = False
    opt_in: bool = False


_DECLARED = tomllib.loads(Path(__file__).with_name("stacks.toml").read_text(encoding="utf-8"))
DEFAULT_TORCH: str = _DECLARED["default_torch"]
STACKS: dict[str, Stack] = {name: Stack(name, **entry) for name, entry in _DECLARED["stacks"].items()}
RUNTIMES = {name: Runtime(name, **entry) for name, entry in _DECLARED["runtimes"].items()}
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


def find_stack(asked: str) -> Stack:
    if asked in STACKS:
        return STACKS[asked]
    if asked[:1].isdigit() or asked.startswith(("torch", "latest")):
        return TORCH_STACKS[torch_version(asked)]
    raise InputError(f"there is no stack {asked!r}: {hint(asked, STACKS)}")
