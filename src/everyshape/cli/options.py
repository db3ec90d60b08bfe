"""What `run` and `check` share: their options and output files."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from everyshape.spec.errors import InputError
from everyshape.spec.files import check_writable, users_path, write_atomically
from everyshape.spec.quantities import byte_count, seconds, split_commas, whole_number
from everyshape.spec.runtime_names import DEFAULT_RUNTIME

if TYPE_CHECKING:
    from everyshape.engine.settings import Settings
    from everyshape.results.result import Result
    from everyshape.scheduler.targets import Choice


def add_shared(parser: argparse.ArgumentParser) -> None:
    targets = parser.add_argument_group("targets (each repeatable or comma-separated)")
    many: dict[str, Any] = {"action": "append", "default": []}
    targets.add_argument("--torch", metavar="VERSION", help="a pinned stack, such as 2.13", **many)
    targets.add_argument(
        "--python", metavar="PATH", help="an interpreter whose torch and runtime to use", **many
    )
    targets.add_argument(
        "--exporter", metavar="NAME", help="torchscript, dynamo, dynamo-axes or transformers", **many
    )
    targets.add_argument("--opset", metavar="N", help="the ONNX opset to ask for", **many)
    targets.add_argument(
        "--runtime",
        metavar="NAME",
        help=f"{DEFAULT_RUNTIME}, {DEFAULT_RUNTIME}@1.20, ort-web, litert, ...: see `stacks`",
        **many,
    )
    targets.add_argument(
        "--runtime-python", metavar="PATH", help="an interpreter for the runtime alone, such as your server's"
    )
    targets.add_argument(
        "--after",
        metavar="TOOL",
        help="run onnxslim, onnxsim, onnxscript, ort-transformers, fp16 or int8 on the graph first, each in turn",
        **many,
    )

    targets.add_argument(
        "--custom-ops",
        type=Path,
        metavar="LIBRARY",
        help="a library of custom operators for onnxruntime",
        **many,
    )

    search = parser.add_argument_group("search")
    search.add_argument("--shapes", type=int, metavar="N", help="shapes per cell (default 600)")
    search.add_argument(
        "--seed", type=int, default=0, metavar="N", help="the same seed gives the same results"
    )
    search.add_argument(
        "--values",
        default="ordinary",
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
        "--no-diagnose", action="store_true", help="give findings no condition, blame or reproducer"
    )
    search.add_argument(
        "--diagnose-time", default="120s", metavar="TIME", help="limit per finding (default 120s)"
    )

    machine = parser.add_argument_group("resources")
    machine.add_argument(
        "--jobs", type=int, metavar="N", help="cells at once (default: one per core, up to 8)"
    )
    machine.add_argument(
        "--timeout", default="300", metavar="SECONDS", help="limit per export or shape (default 300)"
    )
    machine.add_argument(
        "--memory", metavar="SIZE", help="cap per worker, such as 4G (default: half of the RAM)"
    )
    machine.add_argument(
        "--no-cache", action="store_true", help="neither read nor write the registry's cached results"
    )

    output = parser.add_argument_group("output")
    output.add_argument("--json", type=Path, metavar="FILE", help="write the results as JSON")
    output.add_argument(
        "--junit", "--junit-xml", "--junitxml", type=Path, metavar="FILE", help="write JUnit XML"
    )
    output.add_argument(
        "--reproducers", type=Path, metavar="DIR", help="where they go (default: the cache folder)"
    )
    output.add_argument(
        "--verbose",
        "-v",
        action="store_true",
        help="show each step, and what the exporters and the model print",
    )


def choice_of(arguments: argparse.Namespace, matrix: bool = False) -> "Choice":
    from everyshape.scheduler.targets import Choice

    return Choice(
        torches=split_commas(arguments.torch),
        pythons=arguments.python,
        exporters=[name.lower() for name in split_commas(arguments.exporter)],
        opsets=[whole_number(text, "an opset") for text in split_commas(arguments.opset)],
        runtimes=[name.lower() for name in split_commas(arguments.runtime)],
        matrix=matrix,
        after=[name.lower() for name in split_commas(arguments.after)],
        runtime_python=arguments.runtime_python,
    )


def settings_of(arguments: argparse.Namespace, **more: Any) -> "Settings":
    from everyshape.engine.settings import Settings

    for path in filter(None, [arguments.json, arguments.junit]):
        with users_path(path, "write to"):
            if path.is_dir():
                raise InputError(f"{path} is a folder: name a file to write")
            check_writable(path if path.exists() else path.parent)
    if arguments.memory:
        more["memory"] = byte_count(arguments.memory)
    return Settings(
        shapes=Settings.shapes if arguments.shapes is None else arguments.shapes,
        shapes_are_given=arguments.shapes is not None,
        custom_ops=tuple(str(path.expanduser().absolute()) for path in arguments.custom_ops),
        seed=arguments.seed,
        values=arguments.values.strip().lower(),
        timeout=seconds(arguments.timeout),
        rtol=arguments.rtol,
        atol=arguments.atol,
        diagnose=0 if arguments.no_diagnose else seconds(arguments.diagnose_time),
        verbose=arguments.verbose,
        **more,
    )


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
