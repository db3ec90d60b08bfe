"""A results file: the JSON that `--json` writes, and that a record keeps for each target."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from everyshape.results.result import SCHEMA, Result
from everyshape.spec.errors import InputError
from everyshape.spec.files import users_path, write_atomically

# The limits bound the memory that a wrong file can take. Real files and results are far smaller.
MAX_BYTES = 64 * 2**20
MAX_RESULT_CHARACTERS = 2**20
# Every result gets a copy of what stands at the top of its file.
MAX_SHARED_CHARACTERS = 4096

# An escaped backslash, a pair of surrogates, or one alone.
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(?P<lone>\\ud[89a-f]\w\w)")
# Only as the value of a key. Inside a string, the quote would have a backslash before it.
_NOT_FINITE = re.compile(r'(?<=\w":) ?(?:NaN|-?Infinity)')
_T = TypeVar("_T")


class _Outline(msgspec.Struct):
    """A document, with its results left undecoded."""

    results: msgspec.Raw


class _RowOutline(msgspec.Struct):
    """The keys that each result must have itself. Any other may stand once, at the top of the document."""

    case: str
    variant: str
    status: str


def in_order(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: result.key.order())


def write_json(path: Path, results: Iterable[Result]) -> None:
    document = {"schema": SCHEMA, "results": [result.to_json() for result in in_order(results)]}
    write_atomically(path, json.dumps(document, indent=2) + "\n")


def read_text(path: Path) -> str:
    """Raises InputError, naming the file and what is wrong with it."""
    with users_path(path, "read"):
        if path.stat().st_size > MAX_BYTES:
            raise not_results(path, f"a results file may have {MAX_BYTES // 2**20} MiB")
        data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except ValueError as error:
        raise not_results(path, error) from None


def read_file(path: Path) -> list[Result]:
    """Raises InputError, naming the file and what is wrong with it."""
    text = read_text(path)
    try:
        return parse_results(text)
    except InputError as error:
        raise not_results(path, error) from None


def not_results(path: Path, cause: object) -> InputError:
    return InputError(f"{path} is not a results file: {cause}")


def parse_results(text: str) -> list[Result]:
    """The results in a document. Its outline is checked first, so that junk is refused before it fills memory."""
    data = _standard_json(text)
    outline = _decode(data, _Outline)
    if len(data) - len(outline.results) > MAX_SHARED_CHARACTERS:
        raise InputError(f"the keys beside its results may take {MAX_SHARED_CHARACTERS} characters")
    keys = _decode(data, dict[str, msgspec.Raw])
    shared = {name: _decode(value, object) for name, value in keys.items() if name != "results"}
    check_schema(shared)
    _decode(outline.results, list[_RowOutline])
    rows = _decode(outline.results, list[msgspec.Raw])
    if any(len(row) > MAX_RESULT_CHARACTERS for row in rows):
        raise InputError(f"one result may take {MAX_RESULT_CHARACTERS:,} characters")
    return [Result.from_json({**shared, **_decode(row, dict)}) for row in rows]


def parse_row(line: str, shared: Mapping[str, Any]) -> Result:
    """One result of a document whose top has these keys. Raises InputError."""
    return Result.from_json({**shared, **_decode(_standard_json(line), dict)})


def check_schema(shared: Mapping[str, Any]) -> None:
    if shared.get("schema") != SCHEMA:
        raise InputError(
            f"its schema is {shared.get('schema')!r:.20}, not {SCHEMA}; a newer everyshape may read it"
        )


def _decode(data: bytes | msgspec.Raw, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(data, type=kind)
    except RecursionError:
        raise InputError("it nests too deeply") from None
    except msgspec.DecodeError as error:
        raise InputError(str(error)) from None


def _standard_json(text: str) -> bytes:
    """Rewrite what Python's `json` writes and msgspec refuses: NaN, infinities, and a path that is not UTF-8."""
    if "NaN" in text or "Infinity" in text:
        text = _NOT_FINITE.sub("null", text)
    if "\\ud" in text:
        text = _ESCAPE.sub(lambda match: f"\\{match[0]}" if match["lone"] else match[0], text)
    return text.strip().encode()
