"""`everyshape explain`: an error message to its known cases, versions and workarounds."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from everyshape.api.explain import explain, known_like
from everyshape.report.explanation import advice, explanation
from everyshape.results.result import Result
from everyshape.sources.shipped import REPORTS
from everyshape.spec.errors import InputError

_MOST_BYTES = 16 * 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "text",
        nargs="*",
        metavar="TEXT",
        help="an error or a whole traceback, an operator or a case's id; - reads standard input",
    )
    parser.add_argument("--record", type=Path, metavar="DIR", help="the record to search (default: shipped)")


def main(arguments: argparse.Namespace) -> int:
    piped = arguments.text == ["-"] or not (arguments.text or sys.stdin.isatty())
    text = _standard_input() if piped else " ".join(arguments.text)
    if not text.strip():
        raise InputError("there is nothing to explain: give the error in quotes, or - to read standard input")
    print(explanation(explain(text, arguments.record or REPORTS)))
    return 0


def advice_for(findings: Sequence[Result]) -> list[str]:
    """What the shipped record knows about the findings in a user's model. Each case is told once."""
    told: dict[str, str] = {}
    for known in filter(None, known_like(findings)):
        told.setdefault(known[0].case.id, advice(known))
    return list(told.values())


def _standard_input() -> str:
    data = sys.stdin.buffer.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise InputError(f"the input is longer than {_MOST_BYTES // 2**20} MiB: pass only its end, with tail")
    # PowerShell writes its logs in UTF-16.
    return data.decode(json.detect_encoding(data), "replace")
