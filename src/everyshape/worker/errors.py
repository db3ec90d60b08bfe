"""Telling a library's errors from our own, and reducing them to their cause."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Literal, TypeVar

from everyshape.protocol.errors import LibraryError
from everyshape.protocol.place import Place
from everyshape.sources.user_code import is_model_code, is_our_code
from everyshape.spec.errors import InputError
from everyshape.worker.places import place_of_node

_Value = TypeVar("_Value")
_LIBRARIES = (
    *("ai_edge_litert", "cv2", "numpy", "onnx", "onnx2tf", "onnx_ir", "onnx_tf", "onnxruntime"),
    *("openvino", "sympy", "tensorflow", "torch"),
)
# Messages are recorded and shown in tables, so they are cut to a few lines.
_MAX_MESSAGE = 400
# An error may quote a whole graph. The patterns see only its start, which is ample for what is kept.
_MAX_CLEANED = 10 * _MAX_MESSAGE
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_WRAPPED = re.compile(r"in user code:|Traceback of TorchScript|Traceback \(most recent call last\)")
_ERROR_LINE = re.compile(r"^\s*(?:[\w.]+\.)?(\w*(?:Error|Exception|Implemented)): (.*)", re.MULTILINE)
_TAIL = re.compile(
    r"\s*\[Caused by the value|\s*Please (?:feel free to|open a bug)|\n\s*(?:Suggested fixes|While executing)"
    r"|\s*Failure message:|\s*For more information about this error|\nException raised from|\nCaused by: "
)
_NOISE = [
    # CUDA's errors go on to name the machine, and a place in onnxruntime's source.
    (re.compile(r" ; GPU=-?\d+ ; hostname=\S*(?: ; file=.*? ; line=\d+)?"), ""),
    # OpenCV starts with its version and a place in its source, and quotes a cause line by line.
    (re.compile(r"OpenCV\([\w.-]+\) \S+:\d+: error: | in function '[^'\n]*'|(?<=\n)> ?"), ""),
    (re.compile(r"(?<=the model )'[^']*\.onnx' "), ""),
    (re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : "), ""),
    # The newest opset that it knows comes after these, and would be cut off.
    (re.compile(r"ONNX Runtime only \*guarantees\* [^.]+\. |The operator schemas and or other [^.]+\. "), ""),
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


@contextlib.contextmanager
def library_call(stage: Literal["export"] | None = None) -> Iterator[None]:
    """A block of calls into the library under test. Their errors are raised as LibraryError, and become verdicts.

    The library may call back into everyshape. An error that starts there is our bug, and stays as it is.
    """
    try:
        yield
    except (InputError, LibraryError) as error:
        if stage and isinstance(error, LibraryError):
            error.stage = stage
        raise
    except (Exception, SystemExit) as error:
        if _started_in_a_callback(error):
            raise
        raise as_library_error(error, stage) from error


def as_library_error(error: BaseException, stage: Literal["export"] | None = None) -> LibraryError:
    return LibraryError(root_cause(error), _place(error), type(error).__name__, stage)


def is_missing_library(error: BaseException) -> bool:
    """Whether an import of one of our modules failed for a library that is absent or broken."""
    if isinstance(error, ModuleNotFoundError) and error.name in _LIBRARIES:
        return True
    frames = [frame for frame in _frames(error) if "importlib" not in frame.f_code.co_filename]
    return not is_our_code(frames[-1].f_code.co_filename)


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
        text = pattern.sub(replacement, text[:_MAX_CLEANED])
    message = f"{kind}: {text.strip()}" if text.strip() else kind
    return message if len(message) <= _MAX_MESSAGE else message[: _MAX_MESSAGE - 3] + "..."


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _started_in_a_callback(error: BaseException) -> bool:
    """Whether an error was raised by our code that the library called.

    Native code leaves no frame, so the frame that holds the block, or `calls_torch`, does not count as ours.
    """
    ours = [frame for frame in _frames(error) if is_our_code(frame.f_code.co_filename)]
    block = next((frame for frame in ours if frame.f_code.co_filename != __file__), None)
    for link in _chain(error):
        last = next(reversed(_frames(link)), None)
        if last is not None and last is not block and is_our_code(last.f_code.co_filename):
            return last.f_code is not calls_torch.__code__ and not _is_comprehension_in(last, block)
    return False


def _is_comprehension_in(frame: FrameType, block: FrameType | None) -> bool:
    return block is not None and any(constant is frame.f_code for constant in block.f_code.co_consts)


def calls_torch(function: Callable[..., _Value], /, *arguments: Any, **keywords: Any) -> _Value:
    """Make a call on the model's behalf, from a callback: its errors are the library's."""
    return function(*arguments, **keywords)


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def _place(error: BaseException) -> Place:
    """The node that an exporter was working on, else the line that raised."""
    for link in reversed(_chain(error)):
        for frame, _ in reversed(list(traceback.walk_tb(link.__traceback__))):
            if is_model_code(frame.f_code.co_filename):
                return Place.at(_line(error))
            if found := place_of_node(frame.f_locals.get("node", frame.f_locals.get("n"))):
                return found if found.file else Place.at(_line(error), found.module, found.node)
    return Place.at(_line(error))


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
