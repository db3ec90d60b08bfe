"""The zoo's entries. Each is a script named PACKAGE-MODEL.py."""

import ast
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from everyshape.sources.shipped import ZOO
from everyshape.spec.errors import InputError, hint
from everyshape.stacks.catalog import STACKS, Stack

FAMILY = "zoo"


@dataclass(frozen=True)
class Entry:
    """One model of one package, and the script that exports it."""

    path: Path

    @property
    def id(self) -> str:
        return f"{FAMILY}/{self.path.stem}"

    @property
    def package(self) -> str:
        return package_of(self.id)

    @property
    def stack(self) -> Stack:
        for stack in STACKS.values():
            if stack.name.startswith(f"{FAMILY}-") and stack.version_of(self.package):
                return stack
        raise InputError(f"{self.id} has no stack: pin {self.package} in one of the zoo's, in stacks.toml")

    @functools.cached_property
    def text(self) -> str:
        return self.path.read_text(encoding="utf-8")

    @property
    def summary(self) -> str:
        return ast.get_docstring(ast.parse(self.text)) or ""

    @property
    def code(self) -> str:
        """The script without its docstring."""
        return self.text.split('"""', 2)[-1].replace("  # fmt: skip", "").strip()

    def is_script(self, recorded: str | None) -> bool:
        """Whether this is the code that a result came from, layout aside."""
        return ast.dump(ast.parse(recorded or "")) == ast.dump(ast.parse(self.code))


def is_in_zoo(name: str) -> bool:
    return name.strip().partition("/")[0] == FAMILY


def package_of(entry: str) -> str:
    return canonicalize_name(entry.partition("/")[2].partition("-")[0])


def entry_id(case: str) -> str:
    """The entry that a result is of. Its case is the entry's id, a slash, and the name of one of its graphs."""
    return "/".join(case.split("/")[:2])


def zoo_entries(names: Sequence[str] = (FAMILY,)) -> list[Entry]:
    """The entries that are named by `zoo`, `zoo/PACKAGE` or `zoo/PACKAGE-MODEL`. Raises InputError."""
    known, chosen = [Entry(path) for path in sorted(ZOO.glob("[!_]*.py"))], set[Entry]()
    for name in (name.strip().rstrip("/").removesuffix(".py") for name in names):
        package = canonicalize_name(name.removeprefix(f"{FAMILY}/"))
        if not (
            found := {entry for entry in known if name in (FAMILY, entry.id) or package == entry.package}
        ):
            raise InputError(f"the zoo has no {name!r}: {hint(name, [entry.id for entry in known])}")
        chosen |= found
    return [entry for entry in known if entry in chosen]
