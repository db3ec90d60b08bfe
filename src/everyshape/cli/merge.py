"""`everyshape merge`: the results of several runs into one record."""

import argparse
import sys
from pathlib import Path

from everyshape.report.terminal import printable
from everyshape.results.merge import against, merge
from everyshape.results.record import Record, read_results, update_record
from everyshape.results.result import Result
from everyshape.spec.errors import InputError
from everyshape.table.phrases import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="DIR", help="record folders or --json files")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the record folder to add to")
    parser.add_argument(
        "--replace", action="store_true", help="let new verdicts replace those already in --out"
    )


def main(arguments: argparse.Namespace) -> int:
    if arguments.out.exists() and not arguments.out.is_dir():
        raise InputError(f"{arguments.out} is a file: --out takes a folder")
    runs = {str(path): _finished_results(path) for path in arguments.runs}
    empty = [name for name, results in runs.items() if not results]
    if len(empty) == len(runs):
        raise InputError(f"there are no results in {', '.join(empty)}")
    for name in empty:
        print(printable(f"everyshape: {name} has no results; its cells count as not run"), file=sys.stderr)

    earlier, incoming = Record(arguments.out).results(), merge(runs)
    merged = against(incoming, earlier, str(arguments.out), arguments.replace)
    if merged.conflicts:
        for conflict in merged.conflicts:
            print(printable(f"conflict: {conflict}"), file=sys.stderr)
        fix = (
            "leave out one of the runs" if incoming.conflicts else "pass --replace to let the new results win"
        )
        raise InputError(f"{count(len(merged.conflicts), 'conflict')}, so nothing was written: {fix}")

    update_record(arguments.out, merged.results)
    total = len({*(result.key for result in earlier), *merged.cells})
    print(printable(f"{arguments.out} has {count(total, 'result')}, {total - len(earlier):,} of them new"))
    return 0


def _finished_results(path: Path) -> list[Result]:
    results = read_results(path)
    if number := sum(result.unfinished for result in results):
        print(
            printable(f"everyshape: left out {count(number, 'unfinished result')} of {path}"), file=sys.stderr
        )
    return [result for result in results if not result.unfinished]
