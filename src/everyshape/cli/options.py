"""The flags that `check`, `fix` and `run` share, and the files of results that they write.

A flag that is not given is absent from the parsed arguments, so that only `Options` has defaults.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from everyshape.spec.errors import InputError
from everyshape.spec.files import check_writable, users_path, write_atomically
from everyshape.spec.runtime_names import DEFAULT_RUNTIME

if TYPE_CHECKING:
    from everyshape.options import Options
    from everyshape.results.result import Result

REPEATABLE: dict[str, Any] = {"action": "append"}


def add_group(parser: argparse.ArgumentParser, title: str) -> Any:
    return parser.add_argument_group(title, argument_default=argparse.SUPPRESS)


def add_shared(parser: argparse.ArgumentParser) -> None:
    targets = add_group(parser, "targets (each repeatable or comma-separated)")
    for flag, metavar, text in [
        ("--torch", "VERSION", "a pinned stack, such as 2.13"),
        ("--python", "PATH", "an interpreter whose torch and runtime to use"),
        ("--exporter", "NAME", "torchscript, dynamo, dynamo-axes or transformers"),
        ("--opset", "N", "the ONNX opset to ask for"),
        (
            "--runtime",
            "NAME",
            f"{DEFAULT_RUNTIME}, {DEFAULT_RUNTIME}@1.20, ort-web, litert, ...: see `stacks`",
        ),
        (
            "--after",
            "TOOL",
            "onnxslim, onnxsim, onnxscript, ort-transformers, fp16 or int8, to run on the graph first",
        ),
        ("--custom-ops", "LIBRARY", "a library of custom operators for onnxruntime"),
    ]:
        targets.add_argument(flag, metavar=metavar, help=text, **REPEATABLE)
    targets.add_argument("--runtime-python", metavar="PATH", help="an interpreter for the runtime alone")

    search = add_group(parser, "search")
    search.add_argument("--shapes", type=int, metavar="N", help="shapes per cell (default 600)")
    search.add_argument("--seed", type=int, metavar="N", help="the same seed gives the same results")
    search.add_argument(
        "--values",
        metavar="CLASS",
        help="ordinary (default), or extreme: a difference at huge values, NaN or infinity is a finding too",
    )
    search.add_argument(
        "--rtol", type=float, metavar="X", help="a relative tolerance instead of measured noise"
    )
    search.add_argument(
        "--atol", type=float, metavar="X", help="an absolute tolerance instead of measured noise"
    )
    search.add_argument(
        "--no-diagnose",
        dest="diagnose",
        action="store_false",
        help="give findings no condition, blame or reproducer",
    )
    search.add_argument("--diagnose-time", metavar="TIME", help="limit per finding (default 120s)")

    machine = add_group(parser, "resources")
    machine.add_argument(
        "--jobs", type=int, metavar="N", help="cells at once (default: one per core, up to 8)"
    )
    machine.add_argument("--timeout", metavar="SECONDS", help="limit per export or shape (default 300)")
    machine.add_argument(
        "--memory", metavar="SIZE", help="cap per worker, such as 4G (default: half of the RAM)"
    )

    output = add_group(parser, "output")
    output.add_argument("--json", type=Path, default=None, metavar="FILE", help="write the results as JSON")
    output.add_argument(
        "--junit",
        "--junit-xml",
        "--junitxml",
        type=Path,
        default=None,
        metavar="FILE",
        help="write JUnit XML",
    )
    output.add_argument("--reproducers", metavar="DIR", help="where they go (default: the cache folder)")
    output.add_argument(
        "--verbose",
        "-v",
        action="store_true",
        help="show each step, and what the exporters and the model print",
    )


def read_options(given: Mapping[str, Any]) -> "Options":
    """The options among some parsed arguments."""
    from everyshape.options import OPTION_NAMES, Options

    return Options.read({name: value for name, value in given.items() if name in OPTION_NAMES})


def check_outputs(arguments: argparse.Namespace) -> None:
    """Refuse a file that cannot be written before the run, so that its results are not lost after it."""
    for name in ("json", "junit"):
        if path := getattr(arguments, name):
            with users_path(path, "write to"):
                if path.is_dir():
                    raise InputError(f"{path} is a folder: name a file to write")
                check_writable(path if path.exists() else path.parent)
                # The check may run in another folder.
                setattr(arguments, name, path.absolute())


def write_outputs(arguments: argparse.Namespace, results: Sequence["Result"]) -> None:
    from everyshape.report.junit import junit_xml
    from everyshape.results.files import write_json
    from everyshape.results.private import public_result

    results = [public_result(result) for result in results]
    if arguments.json:
        with users_path(arguments.json, "write"):
            write_json(arguments.json, results)
    if arguments.junit:
        with users_path(arguments.junit, "write"):
            write_atomically(arguments.junit, junit_xml(results))
