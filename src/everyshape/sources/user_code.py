"""Whose code a file is, and how errors in a user's code are told."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path

from everyshape.sources.shipped import CASES, PACKAGE
from everyshape.spec.errors import InputError

_OURS = tuple(
    str(PACKAGE / part) for part in ("worker", "remedies", "spec", "sources", "protocol", "internals")
)
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)", re.DOTALL)
_FRAMEWORKS = ("torch/", "onnxscript/", "onnx_ir/", "onnx/", "onnxruntime/", "sympy/", "numpy/")
_GENERATED = ("<frozen", "<eval_with_key", "<fx", "<dynamo")


def installed_name(filename: str) -> str | None:
    """A file's path within site-packages, or None where it is no part of an installed package."""
    found = _INSTALLED.match(Path(filename).as_posix())
    return found and found[1]


def is_installed(path: str) -> bool:
    """Whether a file or a folder belongs to Python or to an installed package."""
    return bool(installed_name(str(Path(path, "_")))) or _is_within(path, _pythons_folders())


@functools.cache
def _pythons_folders() -> tuple[str, ...]:
    """Where the standard library is: `lib/python3.11` or `lib64/python3.11`, or on Windows `Lib` and `DLLs`."""
    base = {"installed_base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    source, compiled = (Path(sysconfig.get_path(name, vars=dict(base))) for name in ("stdlib", "platstdlib"))
    archive = "python{}{}.zip".format(*sys.version_info)
    return tuple(map(str, [source, compiled, source.with_name(archive), Path(sys.base_exec_prefix, "DLLs")]))


def _is_within(path: str, folders: tuple[str, ...]) -> bool:
    """By whole names, and on Windows whatever their case and whichever way the slashes lean."""
    return os.path.normcase(f"{path}/").startswith(tuple(os.path.normcase(f"{each}/") for each in folders))


def short_name(filename: str, case_file: Path | None) -> str:
    """A file's name without this machine's folders, which a record must not hold."""
    path = Path(filename)
    if (installed := installed_name(filename)) and not path.is_relative_to(CASES):
        return installed
    homes = [(CASES, "cases/"), (PACKAGE, "everyshape/"), (Path.cwd(), "")]
    for home, prefix in [*homes, *([(case_file.resolve().parent, "")] if case_file else [])]:
        if path.is_absolute() and path.resolve().is_relative_to(home.resolve()):
            return prefix + path.resolve().relative_to(home.resolve()).as_posix()
    return filename


def is_our_code(filename: str) -> bool:
    """Whether a file is a part of everyshape that workers run. The workarounds count as the model's."""
    return _is_within(filename, _OURS)


@functools.cache
def is_model_code(filename: str) -> bool:
    """Whether a file belongs to the model, rather than to torch, Python or everyshape."""
    if is_our_code(filename) or filename.startswith(_GENERATED):
        return False
    installed = installed_name(filename)
    return not (installed.startswith(_FRAMEWORKS) if installed else _is_within(filename, _pythons_folders()))


@contextlib.contextmanager
def users_code(doing: str) -> Iterator[None]:
    """A block that runs a user's code, whose errors are bad input."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{doing} raised an error; fix that first:\n{users_traceback(error)}") from None


def users_traceback(error: BaseException) -> str:
    """The traceback from the first frame of the user's code on."""
    frames = list(traceback.extract_tb(error.__traceback__))
    first = next((i for i, frame in enumerate(frames) if is_model_code(frame.filename)), len(frames))
    theirs = [f for f in frames[first:] if not (is_our_code(f.filename) or f.filename.startswith("<frozen"))]
    lines = ["Traceback (most recent call last):\n", *traceback.format_list(theirs)] if theirs else []
    return "".join([*lines, *traceback.format_exception_only(type(error), error)]).rstrip()
