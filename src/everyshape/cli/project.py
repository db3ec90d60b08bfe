"""The checks that a command line asks for: the one that it names, or models of pyproject.toml."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from everyshape.cli.options import read_options
from everyshape.options import FLAG_NAMES, OPTION_NAMES, Options, is_graph
from everyshape.protocol.example import Script
from everyshape.spec.errors import InputError, hint
from everyshape.spec.project import FILE, find_project, read_models

# These belong to one finding, to `run` or to a call from Python.
_NO_KEYS = ("replay", "replay_seed", "replay_mask", "replay_values", "matrix", "kwargs", "export", "diagnose")
# Under each key of a model's table, the option that it sets.
_KEYS = {FLAG_NAMES.get(name, name).replace("_", "-"): name for name in OPTION_NAMES if name not in _NO_KEYS}
_KEYS |= {"module": "module", "args": "script_words", "no-diagnose": "no_diagnose"}
_PATHS = ("reproducers", "save", "onnx", "samples", "custom_ops")


@contextlib.contextmanager
def configured_checks(given: Mapping[str, Any], is_a_fix: bool = False) -> Iterator[dict[str, Options]]:
    """The options of each check, by name. For those in pyproject.toml, the block runs in that file's folder."""
    name = given.get("model")
    is_a_name = not given.get("module") and (
        name is None or not (":" in name or name.endswith((".py", ".onnx")))
    )
    path = find_project(Path.cwd()) if is_a_name else None
    models = read_models(path) if path else {}
    if not is_a_name or (name and name not in models and (not models or Path(name).suffix or is_graph(name))):
        yield {given.get("module") or str(name): _options_of(given)}
        return
    if path is None or not models:
        raise InputError(
            f"name what to check, like `everyshape check export.py`, or list models under [tool.everyshape] in {FILE}"
        )
    if name and name not in models:
        raise InputError(f"{path} has no model {name!r}: {hint(name, models)}")
    if not name and len(models) > 1 and is_a_fix:
        raise InputError(f"fix writes one graph: name one of {', '.join(models)}")
    if not name and len(models) > 1 and given.get("save"):
        raise InputError("--save keeps one graph: name the model, or give each a `save` of its own")
    flags = {
        key: _absolute(value) if key in _PATHS else value
        for key, value in given.items()
        if value not in (None, [])
    }
    flags.pop("model", None)
    with contextlib.ExitStack() as undo:
        undo.callback(os.chdir, Path.cwd())
        os.chdir(path.parent)
        checks = {
            each: _options_of_table(f"{path}, model {each!r}", table, flags) for each, table in models.items()
        }
        yield {name: checks[name]} if name else checks


def _options_of_table(where: str, table: Mapping[str, Any], flags: Mapping[str, Any]) -> Options:
    """A flag on the command line takes the place of the same key."""
    given: dict[str, Any] = {}
    try:
        for key, value in table.items():
            if (spelled := key.replace("_", "-")) not in _KEYS:
                raise InputError(f"unknown key {key!r}: {hint(spelled, _KEYS)}")
            given[_KEYS[spelled]] = value
        if not (given.get("model") or given.get("module")):
            raise InputError('say what to check, like model = "export.py"')
        given["diagnose"] = not given.pop("no_diagnose", False)
        return _options_of({**given, **flags})
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _options_of(given: Mapping[str, Any]) -> Options:
    model, module, words = given.get("model"), given.get("module"), given.get("script_words") or []
    words = words if isinstance(words, list) else [words]
    if module and model:
        raise InputError(f"give either -m {module} or {model}. A script's own arguments go after --")
    if words and not (module or str(model).endswith(".py")):
        raise InputError(f"what follows -- is for a script, and {model} is none")
    script = Script(str(module or model), tuple(map(str, words)), bool(module))
    return read_options({**given, "model": script if words or module else str(model)})


def _absolute(value: Any) -> Any:
    return (
        [_absolute(each) for each in value]
        if isinstance(value, list)
        else Path(value).expanduser().absolute()
    )
