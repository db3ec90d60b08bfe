"""Results on disk: a `--json` file, or a record folder with one sorted file per target."""

import collections
import contextlib
import fcntl
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from everyshape.results.result import SCHEMA, Key, Result, Target
from everyshape.spec.errors import InputError
from everyshape.spec.files import write_atomically

MAX_BYTES = 64 * 2**20
MAX_NESTING = 32
# Every result gets a copy of what stands at the top of its file.
_MAX_SHARED = 4096

Record = dict[Key, Result]

_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?', re.DOTALL)


def in_order(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: result.key.order())


def write_json(path: Path, results: Iterable[Result]) -> None:
    document = {"schema": SCHEMA, "results": [result.to_json() for result in in_order(results)]}
    write_atomically(path, json.dumps(document, indent=2) + "\n")


def read_file(path: Path) -> list[Result]:
    """Raises InputError, naming the file and what is wrong with it."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"a results file may have {MAX_BYTES // 2**20} MiB")
        return parse_results(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path} is not a results file: {error}") from None


def parse_results(data: bytes) -> list[Result]:
    try:
        text = data.decode(json.detect_encoding(data))
        _check_nesting(text)
        document = json.loads(text)
    except ValueError as error:
        raise InputError(str(error)) from None
    if not isinstance(document, dict) or not isinstance(document.get("results"), list):
        raise InputError('it must be an object with "schema" and a list of "results"')
    if document.get("schema") != SCHEMA:
        raise InputError(
            f"its schema is {document.get('schema')!r:.20}, not {SCHEMA}; a newer everyshape may read it"
        )
    shared = {name: value for name, value in document.items() if name not in ("schema", "results")}
    if len(json.dumps(shared)) > _MAX_SHARED:
        raise InputError(f"the keys beside its results may take {_MAX_SHARED} characters")
    return [
        Result.from_json({**shared, **row} if isinstance(row, dict) else row) for row in document["results"]
    ]


def read_results(path: Path) -> list[Result]:
    """Every result in a file, or in a record folder."""
    if path.is_file():
        return read_file(path)
    if not path.is_dir():
        raise InputError(f"there are no results at {path}: name a record folder or a --json file")
    files = _record_files(path) or sorted([*path.glob("torch-*/*.json"), *path.glob("*.json")])
    return [result for file in files for result in read_file(file)]


def read_record(folder: Path, torches: Iterable[str] | None = None) -> Record:
    """A record by cell, which is empty where the folder does not exist. `torches` spares reading the rest."""
    wanted = None if torches is None else {_safe(f"torch-{version}") for version in torches}
    files = [file for file in _record_files(folder) if wanted is None or file.parent.name in wanted]
    return {result.key: result for file in files for result in read_file(file)}


def update_record(
    folder: Path, results: Iterable[Result], obsolete: Callable[[Result], bool] | None = None
) -> None:
    """Add results to a record, and drop the `obsolete` ones. A skip never replaces a verdict."""
    by_file: dict[Path, list[Result]] = collections.defaultdict(list)
    for result in results:
        by_file[_file_of(folder, result.target)].append(result)
    with _locked(folder):
        for file in sorted({*by_file, *(_record_files(folder) if obsolete else ())}):
            before = read_file(file) if file.exists() else []
            record = {result.key: result for result in before if not (obsolete and obsolete(result))}
            for result in by_file[file]:
                if result.status != "skip" or record.get(result.key, result).status == "skip":
                    record[result.key] = result
            if not record:
                file.unlink(missing_ok=True)
            elif list(record.values()) != before:
                write_atomically(file, _format(in_order(record.values())))


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Locks the folder itself, so that no lock file is left in a checkout."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _record_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("results/*/*.json"))


def _safe(name: str) -> str:
    return re.sub(r"[^\w.+-]", "_", name)


def _file_of(folder: Path, target: Target) -> Path:
    name = f"{target.exporter or 'file'}-{target.opset}-{target.runtime}.json"
    return folder / "results" / _safe(f"torch-{target.torch}") / _safe(name)


def _format(results: list[Result]) -> str:
    """One result a line. What they share stands once at the top, and what is empty is left out."""
    counts = collections.Counter(json.dumps(result.versions, sort_keys=True) for result in results)
    shared: dict[str, Any] = {
        **results[0].target._asdict(),
        "versions": json.loads(counts.most_common(1)[0][0]),
    }
    rows = [
        {
            name: value
            for name, value in result.to_json().items()
            if name != "reproducer"
            and (
                value != shared[name]
                if name in shared
                else value is not None and value is not False and value != []
            )
        }
        for result in results
    ]
    head = json.dumps({"schema": SCHEMA, **shared})[:-1]
    lines = ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows)
    return f'{head}, "results": [\n{lines}\n]}}\n'


def _check_nesting(text: str) -> None:
    depth = 0
    for bracket in re.findall(r"[\[\]{}]", _STRING.sub("", text)):
        depth += 1 if bracket in "[{" else -1
        if depth > MAX_NESTING:
            raise InputError(f"it nests deeper than {MAX_NESTING}")
