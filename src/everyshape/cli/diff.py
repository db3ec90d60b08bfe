"""`everyshape diff`: regressions and fixes between two runs, or two versions of torch or of a runtime."""

import argparse
import re
from pathlib import Path
from typing import NamedTuple

from everyshape.results.merge import merge
from everyshape.results.record import read_results
from everyshape.results.result import Result
from everyshape.sources.shipped import REPORTS
from everyshape.spec.errors import InputError
from everyshape.spec.runtime_names import DEFAULT_RUNTIME, Deployment, split_runtime
from everyshape.stacks.catalog import RUNTIMES
from everyshape.table.diff import Pair, changes_markdown, changes_text, diff
from everyshape.table.phrases import torches_of

_VERSION = re.compile(r"(?:torch[-= ]*)?v?(\d+(?:\.\d+)+\w*|latest)(?:\+\w+)?")


class _Side(NamedTuple):
    """The old or the new results, and what the user called them."""

    name: str
    results: list[Result]
    is_version: bool = False
    is_runtime: bool = False

    @property
    def torches(self) -> list[str]:
        return torches_of({result.target for result in self.results})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    forms = f"a record folder, a --json file, a torch version such as 2.13, or a runtime such as {DEFAULT_RUNTIME}@1.20"
    parser.add_argument("old", metavar="OLD", help=forms)
    parser.add_argument("new", metavar="NEW", help="the same; `latest` is the newest torch in the record")
    parser.add_argument(
        "--record", type=Path, metavar="DIR", help="where versions are looked up (default: shipped)"
    )
    parser.add_argument("--all", action="store_true", help="list every case under each cause")
    parser.add_argument("--markdown", action="store_true", help="print Markdown, for a CI job's summary")


def main(arguments: argparse.Namespace) -> int:
    old, new = (_side(word, arguments.record or REPORTS) for word in (arguments.old, arguments.new))
    if not old.results:
        raise InputError(f"there are no results in {old.name} to compare with")
    pairs = _pairs(old, new)
    if arguments.markdown:
        print(changes_markdown(pairs, old.name, new.name))
    else:
        print(changes_text(pairs, old.name, new.name, arguments.all))
    if not new.results:
        raise InputError(f"there are no results in {new.name}, so nothing was compared")
    return int(any(pair.kind.is_change for pair in pairs))


def _side(word: str, record: Path) -> _Side:
    deployment = Deployment.parse(word)
    if split_runtime(deployment.runtime)[0] in RUNTIMES and not Path(word).exists():
        if not (
            results := [result for result in read_results(record) if result.target.deployment == deployment]
        ):
            raise InputError(f"the record has no results on {word}")
        return _Side(word, results, is_runtime=True)
    version = _VERSION.fullmatch(word)
    if not version or Path(word).exists():
        results, conflicts = (merged := merge({word: read_results(Path(word))})).results, merged.conflicts
        if conflicts:
            raise InputError(f"{word} holds more than one run: name one file. {conflicts[0]}")
        return _Side(word, results)
    recorded = _Side(str(record), read_results(record))
    known = recorded.torches
    matches = [
        torch for torch in known if version[1] in (torch, "latest") or torch.startswith(f"{version[1]}.")
    ]
    if not matches:
        raise InputError(f"the record has no torch {version[1]}: it has {', '.join(known) or 'no results'}")
    torch = version[1] if version[1] in matches else matches[-1]
    return _Side(f"torch {torch}", [result for result in recorded.results if result.torch == torch], True)


def _pairs(old: _Side, new: _Side) -> list[Pair]:
    if old.is_runtime != new.is_runtime:
        raise InputError(f"{old.name} and {new.name} are not of one kind: name two runtimes, or none")
    if old.is_runtime:
        runtime, after = new.results[0].target.deployment
        return [pair for pair in diff(old.results, new.results, runtime=runtime, after=after) if all(pair)]
    torch = _new_torch(old, new)
    return diff(old.results, new.results, **({"torch": torch} if torch else {}))


def _new_torch(old: _Side, new: _Side) -> str | None:
    """The new side's torch where each side has just one, so that cells pair up across the two versions."""
    if len(old.torches) == len(new.torches) == 1:
        return new.torches[0]
    for side, other in ((old, new), (new, old)):
        if other.is_version and len(side.torches) > 1:
            raise InputError(
                f"{side.name} has several torch versions: name two versions, with --record {side.name}"
            )
    return None
