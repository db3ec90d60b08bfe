"""Import a user's file as Python would find it, with its siblings and its package."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from everyshape.sources.user_code import users_code


def package_of(path: Path) -> tuple[Path, list[str]]:
    """The folder above a file's outermost package, and the parts of the file's dotted name from there."""
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    return root, parts


@functools.cache
def import_file(path: Path, first_on_path: bool = True) -> ModuleType:
    """Raises InputError where the file's code raises."""
    sys.argv[:] = [str(path)]
    sys.path.insert(0 if first_on_path else len(sys.path), str(path.parent))
    sys.path.append(str(Path.cwd()))
    root, parts = package_of(path)
    with users_code(f"importing {path.name}"):
        if len(parts) > 1 and parts[0] not in sys.modules and all(part.isidentifier() for part in parts):
            sys.path[0:1] = [str(root), sys.path[0]]
            return importlib.import_module(".".join(parts).removesuffix(".__init__"))
        name = path.stem if first_on_path and path.stem not in sys.modules else f"{path.stem}_"
        loader = importlib.machinery.SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return module
