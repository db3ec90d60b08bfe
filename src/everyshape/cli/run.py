"""`everyshape run`: cases against the record."""

import argparse
import functools
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from everyshape.cli.options import add_shared, check_outputs, read_options, write_outputs
from everyshape.registry import load_cases
from everyshape.sources.shipped import REPORTS
from everyshape.spec.errors import InputError
from everyshape.spec.files import check_writable
from everyshape.spec.quantities import seconds
from everyshape.zoo.catalog import FAMILY as ZOO
from everyshape.zoo.catalog import is_in_zoo

if TYPE_CHECKING:
    from everyshape.engine.cell import Cell
    from everyshape.options import Options
    from everyshape.results.record import Record
    from everyshape.results.result import Result
    from everyshape.run.searching import CellRun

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
    parser.add_argument("--fix", action="store_true", help="repair each finding, under its own exporter")
    parser.add_argument(
        "--fixed", type=Path, metavar="DIR", help="as --fix, and keep the graphs in this folder"
    )
    parser.add_argument("--fix-time", metavar="TIME", help="limit for each repair (default: 15m)")
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write cached results")
    parser.add_argument("--resume", action="store_true", help="for the zoo: keep the results that --out has")
    add_shared(parser)


def main(arguments: argparse.Namespace) -> int:
    from everyshape.cli.progress import Progress
    from everyshape.conformance.matrix import registry_cells, shard
    from everyshape.diagnose.folders import default_reproducers
    from everyshape.engine.targets import names_something_unavailable
    from everyshape.engine.workspace import Workspace
    from everyshape.report.terminal import printable
    from everyshape.results.record import Record, update_record
    from everyshape.run.session import Interrupted
    from everyshape.scheduler.runner import Runner

    options = read_options(vars(arguments))
    check_outputs(arguments)
    if arguments.record and not arguments.record.is_dir():
        raise InputError(f"there is no record folder {arguments.record}: check the path")
    if arguments.out:
        check_writable(arguments.out / "results")
        Record(arguments.out).read_now()  # A damaged one is refused now, and not after the run.
    if any(map(is_in_zoo, arguments.cases)):
        return _run_zoo(arguments, options)
    if arguments.resume:
        raise InputError("--resume is for the zoo: other cases go on from the cache without it")
    selection = load_cases(arguments.cases)
    unsaved: list[Result] = []
    saved_at = time.monotonic()

    def save() -> None:
        nonlocal saved_at
        if arguments.out:
            update_record(arguments.out, unsaved)
        unsaved.clear()
        saved_at = time.monotonic()

    with Progress(options.verbose) as progress, Workspace(options, progress) as workspace:
        cells = registry_cells(selection.subjects, options, workspace.interpreters)
        if selection.subjects and not cells:
            raise InputError("no target of the matrix fits these flags: drop one, or drop --matrix")
        cells = shard(cells, arguments.shard) if arguments.shard else cells
        record = Record(arguments.record or REPORTS)
        if arguments.out:
            record.read_now()  # --out may be this very folder, and the run is held to what it has now.
        reproducers = options.reproducers or (None if arguments.matrix else default_reproducers())
        runner = Runner(workspace, record, not arguments.no_cache, reproducers, arguments.remove_stacks)
        if arguments.fix or arguments.fixed:
            runner.on_repair = functools.partial(_keep_repaired, arguments.fixed)
        if arguments.fix_time:
            runner.repair_seconds = seconds(arguments.fix_time)
        progress.expect(len(cells))

        def finished(cell: "Cell", result: "Result") -> None:
            unsaved.append(result)
            if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                save()

        try:
            results = runner.run(cells, finished)
        except Interrupted as interrupted:
            known = [result for _, result in interrupted.outcomes]
            write_outputs(arguments, known)
            _summarise([result for result in known if not result.unfinished], record)
            print(f"unfinished: {sum(result.unfinished for result in known)} more cells")
            raise
        finally:
            save()

    write_outputs(arguments, results)
    changed = _summarise(results, record)
    for error in selection.broken:
        print(f"everyshape: broken case: {printable(str(error))}", file=sys.stderr)
    is_unavailable = names_something_unavailable(options, list(zip(cells, results, strict=True)))
    return 2 if selection.broken else _exit_code(results, is_unavailable, changed)


def _run_zoo(arguments: argparse.Namespace, options: "Options") -> int:
    from everyshape.cli.zoo import run_zoo
    from everyshape.results.record import Record

    record = Record((arguments.record or REPORTS) / ZOO)
    record.read_now()
    results = run_zoo(arguments, options)
    return _exit_code(
        results, any(result.status == "skip" for result in results), _summarise(results, record)
    )


def _exit_code(results: Sequence["Result"], is_unavailable: bool, changed: bool) -> int:
    if any(result.status == "invalid" for result in results):
        return 2
    if is_unavailable:
        return 3
    if changed:
        return 1
    return 4 if any(result.status == "inconclusive" for result in results) else 0


def _keep_repaired(folder: Path | None, run: "CellRun") -> None:
    from everyshape.engine.graphs.files import save_graph

    if folder and run.graph:
        name = f"{run.result.case}-{run.result.torch}-{run.result.target.export}-{run.result.target.deployment}.onnx"
        save_graph(run.graph.workspace, run.graph.path, folder / name)


def _summarise(results: Sequence["Result"], record: "Record") -> bool:
    """Print what a person needs, and say whether anything differs from the record."""
    from everyshape.report.repairs import repair_lines
    from everyshape.report.terminal import detail, printable, skip_reasons, table, totals
    from everyshape.results.files import in_order
    from everyshape.results.record_match import RecordMatch, match_record

    matches = [(result, match_record(result, record.get(result.key))) for result in in_order(results)]
    notable = [(r, s) for r, s in matches if s.is_change or r.status not in ("pass", "skip")]
    print(table(results), end="\n\n" if results else "")
    for result, match in notable:
        was = f" (was {record[result.key].verdict})" if match.is_change else ""
        if match.is_change or len(notable) <= _FEW:
            print(
                printable(f"{result.case} ({result.variant}): {match.value}{was}"),
                detail(result),
                sep="\n",
                end="\n\n",
            )
        elif match is RecordMatch.NO_RECORD or not result.is_finding:
            print(printable(f"{result.key}\n    {result.describe()}"))
    for line in [*repair_lines(results), *skip_reasons(results)]:
        print(line)
    counts = [
        f"{n} {s.value}"
        for s in RecordMatch
        if (n := sum(s is own for _, own in matches)) and s is not RecordMatch.NOT_RUN
    ]
    print(totals(results) + (f" ({', '.join(counts)})" if counts else ""))
    return any(match.is_change for _, match in matches)
