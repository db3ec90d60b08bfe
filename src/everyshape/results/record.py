"""A record: a folder with one sorted file of results for each target, one result a line."""

import collections
import contextlib
import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from everyshape.results.files import (
    MAX_RESULT_CHARACTERS,
    check_schema,
    in_order,
    not_results,
    parse_results,
    parse_row,
    read_file,
    read_text,
)
from everyshape.results.result import SCHEMA, Key, Repair, Result, Target
from everyshape.spec.case import ORIGINAL
from everyshape.spec.errors import InputError
from everyshape.spec.files import users_path, write_atomically

# A writer holds the lock for seconds, so a wait of minutes means that it is stuck.
_LOCK_SECONDS = 300
_OPENING, _CLOSING = ', "results": [', "]}"
_ROW_START = re.compile(r'\{"case":"([^"\\]*)","variant":"([^"\\]*)","status":"(\w+)"')
_ONLY_ON_THIS_MACHINE = ("reproducer", "cached")
_EMPTY_BY_DEFAULT = {each.name for each in dataclasses.fields(Result) if each.default_factory in (list, dict)}


class _TargetFile:
    """One file of a record, indexed by case and variant from the starts of its lines. A row is decoded on demand."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.rows: dict[str, dict[str, tuple[str, str | Result]]] = collections.defaultdict(dict)
        text = read_text(path)
        try:
            if not self._index(text):
                self.rows.clear()
                for result in parse_results(text):
                    self.rows[result.case][result.variant] = result.status, result
        except (ValueError, RecursionError) as error:
            raise not_results(path, error) from None

    @property
    def target(self) -> Target:
        case, variants = next(iter(self.rows.items()))
        return self.result(case, next(iter(variants))).target

    def result(self, case: str, variant: str) -> Result:
        status, row = self.rows[case][variant]
        if isinstance(row, str):
            try:
                row = parse_row(row, self._shared)
            except InputError as error:
                raise not_results(self._path, error) from None
            self.rows[case][variant] = status, row
        return row

    def _index(self, text: str) -> bool:
        """Whether the text has the layout that `_format` gives, and so could be indexed."""
        head, _, body = text[:MAX_RESULT_CHARACTERS].partition("\n")
        if not head.rstrip().endswith(_OPENING) or not _ROW_START.match(body):
            return False
        self._shared = json.loads(head.rstrip().removesuffix(_OPENING) + "}")
        check_schema(self._shared)
        # The top is checked now, as the top of a row that adds nothing to it.
        Result.from_json({**self._shared, "case": "", "variant": "", "status": "skip"})
        for line in re.finditer(r"[^\r\n]+", text[len(head) :].rstrip().removesuffix(_CLOSING)):
            start = _ROW_START.match(line[0])
            if not start or len(line[0]) > MAX_RESULT_CHARACTERS:
                return False
            self.rows[start[1]][start[2]] = start[3], line[0].removesuffix(",")
        return text.rstrip().endswith(_CLOSING)


class Record(Mapping[Key, Result]):
    """The results in a record folder by cell, which are none where the folder does not exist.

    A key names its file, and the file's index its line, so a look-up reads no more. Raises InputError on damage.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[Path, _TargetFile | None] = dict.fromkeys(_record_files(folder))

    def __getitem__(self, key: Key) -> Result:
        path = _file_of(self._folder, key.target)
        if path in self._files and key.variant in (file := self._open(path)).rows.get(key.case, ()):
            result = file.result(key.case, key.variant)
            if result.key == key:
                return result
        raise KeyError(key)

    def __iter__(self) -> Iterator[Key]:
        return (result.key for result in self.results())

    def __len__(self) -> int:
        return sum(len(variants) for file in self._open_all() for variants in file.rows.values())

    def targets(self) -> list[Target]:
        return [file.target for file in self._open_all() if file.rows]

    def cases(self) -> set[str]:
        return {case for file in self._open_all() for case, variants in file.rows.items() if variants}

    def cases_on(self, target: Target) -> list[str]:
        path = _file_of(self._folder, target)
        return list(self._open(path).rows) if path in self._files else []

    def read_now(self) -> None:
        """Index every file, so that damage shows at once and later changes to the folder do not."""
        self._open_all()

    def results(self) -> list[Result]:
        return [
            f.result(case, variant)
            for f in self._open_all()
            for case, own in f.rows.items()
            for variant in own
        ]

    def of_case(self, case: str) -> list[Result]:
        return in_order(f.result(case, variant) for f in self._open_all() for variant in f.rows.get(case, ()))

    def findings(self) -> list[Result]:
        """The findings in cases as written, without their workarounds."""
        return [
            file.result(case, ORIGINAL)
            for file in self._open_all()
            for case, variants in file.rows.items()
            if ORIGINAL in variants and variants[ORIGINAL][0] in ("fail", "mismatch")
        ]

    def _open(self, path: Path) -> _TargetFile:
        file = self._files[path] = self._files[path] or _TargetFile(path)
        return file

    def _open_all(self) -> list[_TargetFile]:
        return [self._open(path) for path in self._files]


def read_results(path: Path) -> list[Result]:
    """Every result in a file, or in a record folder."""
    with users_path(path, "read"):
        if path.is_file():
            return read_file(path)
        if not path.is_dir():
            raise InputError(f"there are no results at {path}: name a record folder or a --json file")
        files = _record_files(path) or sorted([*path.glob("torch-*/*.json"), *path.glob("*.json")])
    return [result for file in files for result in read_file(file)]


def update_record(
    folder: Path, results: Iterable[Result], obsolete: Callable[[Result], bool] | None = None
) -> None:
    """Add results to a record, and drop the `obsolete` ones. Raises InputError.

    A result replaces another unless it says less: a firm verdict says most, then a time-out, then a skip.
    An unfinished result is left out.
    """
    by_file: dict[Path, list[Result]] = collections.defaultdict(list)
    for result in results:
        if not result.unfinished:
            by_file[_file_of(folder, result.target)].append(result)
    with users_path(folder, "write"), _locked(folder):
        for file in sorted({*by_file, *(_record_files(folder) if obsolete else ())}):
            _update_file(file, by_file[file], obsolete)


def _locked(folder: Path) -> contextlib.AbstractContextManager[object]:
    """Lock a record for writing. The system's lock is preferred, since it is released when its holder ends."""
    from filelock import FileLock, SoftFileLock, Timeout  # Slow to import, and readers have no use for it.

    # The lock's file must stay, so it is in a folder that git ignores.
    home = folder / ".everyshape"
    home.mkdir(parents=True, exist_ok=True)
    if not (home / ".gitignore").exists():
        (home / ".gitignore").write_bytes(b"*\n")
    is_soft = issubclass(FileLock, SoftFileLock)  # It would take the file of the other kind as held for ever.
    lock = FileLock(home / ("softlock" if is_soft else "lock"))
    try:
        return lock.acquire(timeout=_LOCK_SECONDS)
    except Timeout:
        advice = "remove it if that run has ended" if is_soft else "try again when that run has ended"
        raise InputError(f"another run holds {lock.lock_file}: {advice}") from None


def _update_file(file: Path, results: list[Result], obsolete: Callable[[Result], bool] | None) -> None:
    def weight(result: Result) -> tuple[bool, bool]:
        return result.is_firm, result.status != "skip"

    before = read_file(file) if file.exists() else []
    record = {result.key: result for result in before if not (obsolete and obsolete(result))}
    for result in results:
        if weight(result) >= weight(record.get(result.key, result)):
            record[result.key] = _as_recorded(result, record.get(result.key))
    if not record:
        file.unlink(missing_ok=True)
    elif list(record.values()) != before:
        write_atomically(file, _format(in_order(record.values())))


def _as_recorded(result: Result, before: Result | None) -> Result:
    """A record has a repair's outcome without its timings, and a pass's coverage only where that has a gap.

    It has a reach only where that says more than the ranges which the case declares.
    A run that tries no repair keeps the recorded repair, if the verdict is the same.
    """
    repair = result.repair or (before.repair if before and before.verdict == result.verdict else None)
    return dataclasses.replace(
        result,
        repair=repair and _outcome_of(repair),
        coverage=result.coverage if result.coverage and result.coverage["uncompared"] else None,
        reach=result.reach if result.assumptions or _goes_beyond_runs(result) else {},
    )


def _goes_beyond_runs(result: Result) -> bool:
    return any(each["traced"] or each.keys() - {"run", "traced"} for each in result.reach.values())


def _outcome_of(repair: Repair) -> Repair:
    said = {key: repair[key] for key in ("guard", "reason", "out_of_time") if repair.get(key)}
    return cast(Repair, {"status": repair["status"], "remedies": repair["remedies"], **said})


def _record_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("results/*/*.json"))


def _safe(name: str) -> str:
    return re.sub(r"[^\w.+@-]", "_", name)


def _file_of(folder: Path, target: Target) -> Path:
    name = f"{target.exporter or 'file'}-{target.opset}-{target.deployment}.json"
    return folder / "results" / _safe(f"torch-{target.torch}") / _safe(name)


def _format(results: list[Result]) -> str:
    """The text of a file, one result a line. What they share stands at the top, and what is empty is left out."""
    counts = collections.Counter(json.dumps(result.versions, sort_keys=True) for result in results)
    shared: dict[str, Any] = {
        **results[0].target.as_fields(),
        "versions": json.loads(counts.most_common(1)[0][0]),
    }
    if not shared["after"]:
        del shared["after"]
    if platform := collections.Counter(result.platform for result in results).most_common(1)[0][0]:
        shared["platform"] = platform
    rows = [_row(result, shared) for result in results]
    head = json.dumps({"schema": SCHEMA, **shared})[:-1]
    lines = ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows)
    return f"{head}{_OPENING}\n{lines}\n{_CLOSING}\n"


def _row(result: Result, shared: Mapping[str, Any]) -> dict[str, Any]:
    def is_needed(name: str, value: object) -> bool:
        if name in shared:
            return bool(value != shared[name])
        is_empty = value is None or value is False or (not value and name in _EMPTY_BY_DEFAULT)
        return not is_empty and name not in _ONLY_ON_THIS_MACHINE

    return {name: value for name, value in result.to_json().items() if is_needed(name, value)}
