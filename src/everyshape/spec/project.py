"""The models that a repository lists under `[tool.everyshape]` in its pyproject.toml."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from everyshape.spec.errors import InputError
from everyshape.spec.files import users_path

FILE = "pyproject.toml"


def find_project(start: Path) -> Path | None:
    """The nearest such file, in this folder or above it."""
    return next((folder / FILE for folder in [start, *start.parents] if (folder / FILE).is_file()), None)


def read_models(path: Path) -> dict[str, dict[str, Any]]:
    """Each model's settings by its name, with those that stand above all models filled in. Raises InputError."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        with users_path(path, "read"):
            tools = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool")
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    shared = tools.get("everyshape", {}) if isinstance(tools, dict) else {}
    models = shared.get("models", {}) if isinstance(shared, dict) else None
    if not isinstance(models, dict) or not all(isinstance(model, (dict, str)) for model in models.values()):
        raise InputError(f"{path}: give each model a table, like [tool.everyshape.models.encoder]")
    if shared and not models:
        raise InputError(
            f"{path}: [tool.everyshape] has {', '.join(shared)} and no models: add a table like "
            "[tool.everyshape.models.encoder]"
        )
    defaults = {key: value for key, value in shared.items() if key != "models"}
    return {
        name: {**defaults, **(own if isinstance(own, dict) else {"model": own})}
        for name, own in models.items()
    }
