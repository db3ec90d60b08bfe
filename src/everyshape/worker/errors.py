"""Telling a library's errors from our own, and reducing them to their cause."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Iterator
from typing import Any

from everyshape.spec.errors import InputError
from everyshape.worker.code import OURS, is_model_code
from everyshape.worker.sources import place, place_of_node

_MAX_MESSAGE = 400
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_WRAPPED = re.compile(r"in user code:|Traceback of TorchScript|Traceback \(most recent call last\)")
_ERROR_LINE = re.compile(r"^\s*(?:[\w.]+\.)?(\w*(?:Error|Exception|Implemented)): (.*)", re.MULTILINE)
_TAIL = re.compile(
    r"\s*\[Caused by the value|\s*Please (?:feel free to|open a bug)|\n\s*(?:Suggested fixes|While executing)"
    r"|\s*Failure message:|\s*For more information about this error|\nException raised from|\nCaused by: "
)
_NOISE = [
    (re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : "), ""),
    (re.compile(r"Non-zero status code returned while running"), "Error in"),
    (re.compile(r'For more information, run with TORCH_LOGS="\S+"\.?'), ""),
    # A C++ source position, and the signature of the function that threw.
    (
        re.compile(
            r"\S+\.(?:h|cc|cpp):\d+ (?:[\w:<>,&* ]+?)\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with .*?\])? "
        ),
        "",
    ),
    (re.compile(r"""(?<![\w/'<])/(?:[^\s/:"'()]+/)+(?=[^\s/]+\.\w+)"""), ""),
    (re.compile(r"\S+\.(?:h|cc|cpp):\d+ \w+ "), ""),
    (re.compile(r"\b0x[0-9a-f]{6,}\b"), "0x..."),
    (re.compile(r"Exception from src/\S+:\d+:\s*|(?<=' failed) at src/\S+:\d+"), ""),
    (re.compile(r"\s+"), " "),
]


class Refused(Exception):
    """The library under test raised. Only this becomes a verdict; any other exception is our bug."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = {"message": message, **details}


@contextlib.contextmanager
def library_call(**details: Any) -> Iterator[None]:
    """Wraps nothing but calls into the library under test."""
    try:
        yield
    except (InputError, Refused):
        raise
    except (Exception, SystemExit) as error:
        raise Refused(
            root_cause(error), place=_place(error), raised=type(error).__name__, **details
        ) from error


def root_cause(error: BaseException) -> str:
    """One line, free of paths, from the end of the `__cause__` chain: the first error is boilerplate."""
    cause = _chain(error)[-1]
    kind, text = type(cause).__name__, _COLOUR.sub("", str(cause)).strip()
    wrapped = list(_ERROR_LINE.finditer(text)) if _WRAPPED.search(text) else []
    if wrapped:
        kind, text = wrapped[-1][1], text[wrapped[-1].start(2) :]
    # TensorFlow puts the cause of a run error after a whole stack, on the last line before the node's name.
    if text.startswith("Graph execution error") and (causes := re.findall(r"(\S.*)\s+\[\[\{\{node", text)):
        text = causes[-1]
    text = _TAIL.split(text)[0].strip().split("\n\n")[0]
    for pattern, replacement in _NOISE:
        text = pattern.sub(replacement, text[: 10 * _MAX_MESSAGE])
    message = f"{kind}: {text.strip()}" if text.strip() else kind
    return message if len(message) <= _MAX_MESSAGE else message[: _MAX_MESSAGE - 3] + "..."


def their_traceback(error: BaseException) -> str:
    """The traceback from the first frame of the user's code on."""
    frames = list(traceback.extract_tb(error.__traceback__))
    first = next((i for i, frame in enumerate(frames) if is_model_code(frame.filename)), len(frames))
    theirs = [frame for frame in frames[first:] if not frame.filename.startswith((*OURS, "<frozen"))]
    lines = ["Traceback (most recent call last):\n", *traceback.format_list(theirs)] if theirs else []
    return "".join([*lines, *traceback.format_exception_only(type(error), error)]).rstrip()


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def _place(error: BaseException) -> dict[str, Any]:
    """The node that an exporter was working on, else the line that raised."""
    for link in reversed(_chain(error)):
        for frame, _ in reversed(list(traceback.walk_tb(link.__traceback__))):
            if is_model_code(frame.f_code.co_filename):
                return place(line=_line(error))
            if found := place_of_node(frame.f_locals.get("node", frame.f_locals.get("n"))):
                return found if found["file"] else place(found["module"], _line(error), found["node"])
    return place(line=_line(error))


def _line(error: BaseException) -> tuple[str, int] | None:
    """The innermost line of the model that an error passed through or quotes."""
    for link in reversed(_chain(error)):
        text = _COLOUR.sub("", str(link))
        quoted = (
            re.findall(r'File "([^"]+)", line (\d+)', text) + re.findall(r"# (/.+?\.py):(\d+):", text)[:1]
        )
        frames = [(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(link.__traceback__)]
        for filename, line in reversed([*quoted, *frames]):
            if is_model_code(filename):
                return filename, int(line)
    return None
