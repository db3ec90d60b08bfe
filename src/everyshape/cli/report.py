"""`everyshape report`: the compatibility table for a terminal, as Markdown pages or as a site."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from everyshape.registry import load_known
from everyshape.report.terminal import printable
from everyshape.results.merge import merge
from everyshape.results.record import Record, read_results
from everyshape.results.result import Result
from everyshape.sources.shipped import REPORTS
from everyshape.sources.subject import Subject
from everyshape.spec.errors import InputError
from everyshape.table.case_summary import summarise_cases
from everyshape.table.generated import GeneratedFiles
from everyshape.table.pages import overview_text, pages
from everyshape.table.zoo import ZooModel, model_text, read_zoo, zoo_totals


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "record",
        nargs="?",
        type=Path,
        metavar="DIR",
        help="a record folder or a --json file (default: shipped)",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="write README.md and a page per family here")
    parser.add_argument(
        "--html",
        nargs="?",
        const="",
        metavar="DIR",
        help="build the static site (default: in --out, or in site/)",
    )
    parser.add_argument(
        "--project", metavar="URL", help="the repository that the site links to and installs from"
    )
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if the pages are stale")


def main(arguments: argparse.Namespace) -> int:
    record = arguments.record or REPORTS
    if arguments.check and arguments.html is not None:
        raise InputError("--check is for the Markdown pages: leave out --html")
    zoo = read_zoo(record)
    if zoo and not Record(record):
        return _report_zoo_alone(arguments, zoo)
    results = _read(record)
    subjects = _subjects(results)
    if arguments.check:
        return _check(record, arguments.out or record, pages(results, subjects, zoo))
    if arguments.out:
        pages(results, subjects, zoo).write(arguments.out)
        print(printable(f"Wrote {arguments.out / 'README.md'}"))
    if arguments.html is not None:
        from everyshape.table.site import site

        folder = Path(arguments.html or arguments.out or "site")
        site(results, subjects, arguments.project, zoo).write(folder)
        print(printable(f"Wrote {folder / 'index.html'}"))
    elif not arguments.out:
        print(overview_text(summarise_cases(results, subjects), results))
    return 0


def _report_zoo_alone(arguments: argparse.Namespace, zoo: Sequence[ZooModel]) -> int:
    if arguments.out or arguments.check or arguments.html is not None:
        raise InputError(
            f"{arguments.record} has only the zoo's results, and pages need those of a case too: "
            f"`everyshape run --out {arguments.record}` records some"
        )
    print("\n\n".join([*map(model_text, zoo), zoo_totals(zoo)]))
    return 0


def _read(record: Path) -> list[Result]:
    merged = merge({str(record): read_results(record)})
    if merged.conflicts:
        raise InputError(f"{record} holds more than one run: name one file. {merged.conflicts[0]}")
    if not merged.cells:
        raise InputError(f"there are no results in {record}: `everyshape run --out {record}` records some")
    return merged.results


def _subjects(results: Sequence[Result]) -> list[Subject]:
    selection = load_known(result.case for result in results)
    for error in selection.broken:
        print(printable(f"everyshape: shown without its source: {error}"), file=sys.stderr)
    return selection.subjects


def _check(record: Path, folder: Path, wanted: GeneratedFiles) -> int:
    if folder.is_file():
        raise InputError(f"{folder} is a file: name the folder of the pages with --out")
    stale = wanted.stale(folder)
    lines = [f"stale: {path}" for path in stale]
    lines.append(
        f"Run `everyshape report {record} --out {folder}`." if stale else "The pages match the results."
    )
    print(printable("\n".join(lines)))
    return int(bool(stale))
