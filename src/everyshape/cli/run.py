"""`everyshape run`: cases against the record."""

import argparse
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from everyshape.cli import options
from everyshape.spec.errors import InputError
from everyshape.spec.registry import REPORTS, load_cases

if TYPE_CHECKING:
    from everyshape.engine.cell import Cell
    from everyshape.results.result import Result
    from everyshape.results.store import Record

_SAVE_EVERY_SECONDS = 30
_FEW = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help="an id, a family, a file or a folder (default: all)"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="add the results to this record folder")
    parser.add_argument(
        "--record", type=Path, metavar="DIR", help="the record to compare with (default: shipped)"
    )
    parser.add_argument("--matrix", action="store_true", help="the full matrix; target flags then filter it")
    parser.add_argument("--shard", metavar="I/N", help="run the I-th of N parts of the cases")
    parser.add_argument(
        "--remove-stacks", action="store_true", help="remove each torch stack when it is done"
    )
    options.add_shared(parser)


def main(arguments: argparse.Namespace) -> int:
    from everyshape.api.runner import Runner
    from everyshape.api.targets import registry_cells, shard
    from everyshape.diagnose.folders import default_reproducers
    from everyshape.engine.lab import Lab
    from everyshape.report.terminal import printable
    from everyshape.results.store import read_record, update_record

    choice, settings = options.choice_of(arguments, arguments.matrix), options.settings_of(arguments)
    if arguments.record and not arguments.record.is_dir():
        raise InputError(f"there is no record folder {arguments.record}: check the path")
    if arguments.out:
        options.check_writable(arguments.out / "results")
        read_record(arguments.out)
    selection = load_cases(arguments.cases)
    progress = options.Progress()
    unsaved: list[Result] = []
    saved_at = time.monotonic()

    def save() -> None:
        nonlocal saved_at
        if arguments.out:
            update_record(arguments.out, unsaved)
        unsaved.clear()
        saved_at = time.monotonic()

    with Lab(settings, progress.announce) as lab:
        cells = registry_cells(selection.subjects, choice, lab.interpreters)
        if selection.subjects and not cells:
            raise InputError("no target of the matrix fits these flags: drop one, or drop --matrix")
        cells = shard(cells, arguments.shard) if arguments.shard else cells
        torches = {cell.target.torch for cell in cells}
        record = read_record(arguments.record or REPORTS, None if "latest" in torches else torches)
        reproducers = arguments.reproducers or (None if arguments.matrix else default_reproducers())
        runner = Runner(
            lab, record, arguments.jobs, not arguments.no_cache, reproducers, arguments.remove_stacks
        )
        with progress.over(len(cells)) as advance:

            def finished(cell: "Cell", result: "Result") -> None:
                advance(cell.subject.id)
                unsaved.append(result)
                if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                    save()

            try:
                results = runner.run(cells, finished)
            finally:
                save()

    options.write_outputs(arguments, results)
    changed = _summarise(results, record)
    for error in selection.broken:
        print(f"everyshape: broken case: {printable(str(error))}", file=sys.stderr)
    if selection.broken or any(result.status == "invalid" for result in results):
        return 2
    return 3 if options.named_but_unavailable(choice, results) else int(changed)


def _summarise(results: Sequence["Result"], record: "Record") -> bool:
    """Print what a person needs, and say whether anything differs from the record."""
    from everyshape.report.terminal import detail, printable, skip_reasons, table, totals
    from everyshape.results.standing import Standing, standing
    from everyshape.results.store import in_order

    standings = [(result, standing(result, record.get(result.key))) for result in in_order(results)]
    notable = [(r, s) for r, s in standings if s.is_change or r.is_finding or r.status == "invalid"]
    print(table(results), end="\n\n" if results else "")
    for result, stands in notable:
        was = f" (was {record[result.key].verdict})" if stands.is_change else ""
        if stands.is_change or len(notable) <= _FEW:
            print(
                printable(f"{result.case} ({result.variant}): {stands.value}{was}"),
                detail(result),
                sep="\n",
                end="\n\n",
            )
        elif stands is Standing.NO_RECORD or result.status == "invalid":
            print(printable(f"{result.key}\n    {result.describe()}"))
    for reason in skip_reasons(results):
        print(reason)
    counts = [
        f"{n} {s.value}"
        for s in Standing
        if (n := sum(s is own for _, own in standings)) and s is not Standing.NOT_RUN
    ]
    print(totals(results) + (f" ({', '.join(counts)})" if counts else ""))
    return any(stands.is_change for _, stands in standings)
