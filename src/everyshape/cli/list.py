"""`everyshape list`: the cases, their variants and what each is about."""

import argparse
import sys

from everyshape.atlas.catalog import FAMILIES, left_out
from everyshape.registry import Selection, load_cases
from everyshape.report.terminal import printable
from everyshape.zoo.catalog import is_in_zoo, zoo_entries


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help="an id, a family, a file or a folder (default: all)"
    )


def main(arguments: argparse.Namespace) -> int:
    entries = zoo_entries(list(filter(is_in_zoo, arguments.cases)))
    others = [name for name in arguments.cases if not is_in_zoo(name)]
    selection = load_cases(others) if others or not entries else Selection()
    width = max((len(each.id) for own in (selection.subjects, entries) for each in own), default=0)
    for entry in entries:
        print(printable(f"{entry.id:<{width}}  {entry.summary}"))
    for subject in selection.subjects:
        workarounds = f" [workarounds: {', '.join(subject.case.variants)}]" if subject.case.variants else ""
        print(printable(f"{subject.id:<{width}}  {subject.summary}{workarounds}"))
    for family in (name.strip("/ ") for name in arguments.cases if name.strip("/ ") in FAMILIES):
        for case_id, reason in left_out(family).items():
            print(f"{case_id:<{width}}  No spec: {reason}.")
    for error in selection.broken:
        print(f"everyshape: broken case: {printable(str(error))}", file=sys.stderr)
    return 2 if selection.broken else 0
