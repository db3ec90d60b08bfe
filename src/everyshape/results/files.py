"""A results file: the JSON that `--json` writes, and that a record keeps for each target."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from everyshape.results.result import SCHEMA, Result
from everyshape.spec.errors import InputError
from everyshape.spec.files import users_path, write_atomically

MAX_BYTES = 64 * 2**20
MAX_RESULT_CHARACTERS = 2**20
# Every result gets a copy of what stands at the top of its file.
MAX_SHARED_CHARACTERS = 4096

_SHAPE = 'it must be an object with "schema" and a list of "results"'
_SPACE = re.compile(r"\s*")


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
    """The results in a document. It is read one value at a time, so that junk is refused before it fills memory."""
    reader, shared, rows = _Reader(text), dict[str, Any](), None
    for _ in reader.items("{}"):
        name = reader.value()
        reader.expect(":")
        if name == "results":
            rows = [_checked_row(reader.value(), shared) for _ in reader.items("[]")]
            continue
        shared[str(name)] = reader.value()
        if len(json.dumps(shared)) > MAX_SHARED_CHARACTERS:
            raise InputError(f"the keys beside its results may take {MAX_SHARED_CHARACTERS} characters")
    reader.expect("")
    if rows is None:
        raise InputError(_SHAPE)
    check_schema(shared)
    shared = Result.checked_fields(shared, required=())
    return [Result.of_checked({**shared, **row}) for row in rows]


def check_schema(shared: dict[str, Any]) -> None:
    if shared.get("schema") != SCHEMA:
        raise InputError(
            f"its schema is {shared.get('schema')!r:.20}, not {SCHEMA}; a newer everyshape may read it"
        )


def _checked_row(row: object, shared: dict[str, Any]) -> dict[str, Any]:
    """A row's known keys. Shared ones may still follow it, as in a file whose keys were sorted."""
    if "schema" in shared:
        check_schema(shared)
    return Result.checked_fields(row, required=("case", "variant", "status"))


class _Reader:
    """A cursor in a JSON text, which steps through its outer containers and decodes values of bounded size."""

    def __init__(self, text: str) -> None:
        self._text, self._position = text, 0
        self._window, self._window_start = "", 0

    def items(self, brackets: str) -> Iterator[None]:
        """Stop before each item of an object or a list."""
        if not self._take(brackets[0]):
            raise InputError(_SHAPE)
        if self._take(brackets[1]):
            return
        yield
        while self._take(","):
            yield
        self.expect(brackets[1])

    def value(self) -> Any:
        self._skip_space()
        if not self._window or self._position - self._window_start > MAX_RESULT_CHARACTERS:
            self._window_start = self._position
            self._window = self._text[self._position : self._position + 2 * MAX_RESULT_CHARACTERS]
        try:
            value, end = json.JSONDecoder().raw_decode(self._window, self._position - self._window_start)
        except RecursionError:
            raise InputError("it nests too deeply") from None
        except ValueError:
            raise self._error(f"a JSON value of up to {MAX_RESULT_CHARACTERS:,} characters") from None
        self._position = self._window_start + end
        return value

    def expect(self, mark: str) -> None:
        """Step over a character, or with "" see that the text ends here."""
        if not self._take(mark):
            raise self._error(repr(mark) if mark else "the end")

    def _take(self, mark: str) -> bool:
        self._skip_space()
        found = self._text[self._position : self._position + 1] == mark
        self._position += found
        return found

    def _skip_space(self) -> None:
        space = _SPACE.match(self._text, self._position)
        self._position = space.end() if space else self._position

    def _error(self, wanted: str) -> InputError:
        line = self._text.count("\n", 0, self._position) + 1
        return InputError(f"expected {wanted} at line {line}")
