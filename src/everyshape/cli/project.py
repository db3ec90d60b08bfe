"""Turn the models in pyproject.toml into the command lines that they stand for."""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from everyshape.spec.errors import InputError, hint
from everyshape.spec.project import FILE, find_project, read_models

# They say where one run's results go, or belong to one finding.
_ONLY_AS_FLAGS = ("json", "junit", "replay", "replay_seed", "replay_mask", "replay_values")
_PATHS = ("json", "junit", "reproducers", "save", "onnx", "samples", "custom_ops")


class _Parser(argparse.ArgumentParser):
    """A parser whose errors name the table that they are in."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{self.prog}: {message}")


@contextlib.contextmanager
def configured_checks(
    arguments: argparse.Namespace, add_arguments: Callable[[argparse.ArgumentParser], None]
) -> Iterator[list[argparse.Namespace]]:
    """The arguments of each check to make. For those in pyproject.toml, the block runs in that file's folder."""
    name = arguments.model
    is_a_name = not arguments.module and (
        name is None or not (":" in name or name.endswith((".py", ".onnx")))
    )
    path = find_project(Path.cwd()) if is_a_name else None
    models = read_models(path) if path else {}
    if not is_a_name or (name and name not in models and (not models or Path(name).suffix)):
        yield [arguments]
        return
    if path is None or not models:
        raise InputError(
            f"name what to check, like `everyshape check export.py`, or list models under [tool.everyshape] in {FILE}"
        )
    if name and name not in models:
        raise InputError(f"{path} has no model {name!r}: {hint(name, models)}")
    checks = {
        each: _parsed(path, each, settings, arguments, add_arguments) for each, settings in models.items()
    }
    if "out" in arguments and not name and len(checks) > 1:
        raise InputError(f"fix writes one graph: name one of {', '.join(checks)}")
    if arguments.save and not name and len(checks) > 1:
        raise InputError("--save keeps one graph: name the model, or give each a `save` of its own")
    with contextlib.ExitStack() as undo:
        undo.callback(os.chdir, Path.cwd())
        os.chdir(path.parent)
        yield [checks[name]] if name else list(checks.values())


def _parsed(
    path: Path,
    name: str,
    settings: Mapping[str, Any],
    given: argparse.Namespace,
    add_arguments: Callable[[argparse.ArgumentParser], None],
) -> argparse.Namespace:
    """A flag on the command line takes the place of the same key."""
    parser = _Parser(prog=f"{path}, model {name!r}")
    add_arguments(parser)
    defaults = vars(parser.parse_args([]))
    known = [key.replace("_", "-") for key in [*defaults, "args"] if key not in _ONLY_AS_FLAGS]
    words, script = [], []
    for key, value in settings.items():
        flag = key.replace("_", "-")
        if flag not in known:
            parser.error(f"unknown key {key!r}: {hint(flag, known)}")
        if isinstance(value, dict):
            texts = [f"{item}={_text(part, is_range=flag == 'dim')}" for item, part in value.items()]
        else:
            texts = [str(item) for item in (value if isinstance(value, list) else [value])]
        if flag == "args":
            script = texts
        elif flag in ("model", "module"):
            words += texts if flag == "model" else ["-m", *texts]
        else:
            words += (
                [f"--{flag}"] * value if isinstance(value, bool) else [f"--{flag}={text}" for text in texts]
            )
    parsed = parser.parse_args(words)
    if not (parsed.model or parsed.module):
        parser.error('say what to check, like model = "export.py"')
    for key in (key for key in defaults if key != "model" and key in given.typed):
        value = getattr(given, key)
        if key in _PATHS:
            value = [path.absolute() for path in value] if isinstance(value, list) else value.absolute()
        setattr(parsed, key, value)
    parsed.name, parsed.script_words = name, given.script_words or script
    return parsed


def _text(value: Any, is_range: bool) -> str:
    return "..".join(map(str, value)) if is_range and isinstance(value, list) else str(value)
