"""`everyshape explain`: an error message to its known cases, versions and workarounds."""

import argparse
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from everyshape.results.result import Result
from everyshape.sources.shipped import REPORTS
from everyshape.spec.errors import InputError
from everyshape.spec.files import users_path
from everyshape.table.explain import Knowledge

# Every pattern is matched against the whole text, which takes seconds at this size.
_MOST_BYTES = 16 * 2**20
# Not `.log` alone, which `torch.log` ends in too.
_LOG_NAME = re.compile(r"(?!(?:torch|Tensor|F|np|math)\.|op/)\S+\.(?:log|txt)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "text",
        nargs="*",
        metavar="TEXT",
        help="an error, a log file, an operator or a case's id; - reads standard input",
    )
    parser.add_argument("--record", type=Path, metavar="DIR", help="the record to search (default: shipped)")


def main(arguments: argparse.Namespace) -> int:
    piped = arguments.text == ["-"] or not (arguments.text or sys.stdin.isatty())
    text = _read(sys.stdin.buffer) if piped else _given(arguments.text)
    if not text.strip():
        raise InputError(
            "there is nothing to explain: give the error in quotes, a log file, or - for standard input"
        )
    print(Knowledge(arguments.record or REPORTS).explain(text))
    return 0


def advice_for(findings: Sequence[Result]) -> list[str]:
    """What the shipped record knows about the findings in a user's model."""
    return Knowledge().advice(findings) if findings else []


def _given(words: Sequence[str]) -> str:
    text = " ".join(words)
    if os.path.isfile(text) or (len(words) == 1 and _LOG_NAME.fullmatch(text)):  # noqa: PTH113
        with users_path(Path(text), "read"), Path(text).open("rb") as log:
            return _read(log)
    return text


def _read(stream: BinaryIO) -> str:
    data = stream.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise InputError(f"the input is longer than {_MOST_BYTES // 2**20} MiB: pass only its end, with tail")
    # PowerShell writes its logs in UTF-16.
    return data.decode(json.detect_encoding(data), "replace")
