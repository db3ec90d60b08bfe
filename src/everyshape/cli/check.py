"""`everyshape check`: your own script, graph or model."""

import argparse
import contextlib
import sys
from typing import TYPE_CHECKING, Any

from everyshape.cli.options import REPEATABLE, add_group, add_shared, check_outputs, write_outputs
from everyshape.processes.server_process import importing_torch_early
from everyshape.spec.errors import InputError

if TYPE_CHECKING:
    from everyshape.options import Options
    from everyshape.results.result import Result

_EXAMPLES = """examples:
  everyshape check export.py -- --out model.onnx    run a script, and check each graph that it leaves
  everyshape check model.onnx                       a graph alone
  everyshape check half.onnx --against model.onnx   against another graph, or a model
  everyshape check hf:distilbert/distilgpt2         a Hugging Face model
  everyshape check model.py:Net --input 'x=float32[batch,3,h,w]' --dim batch=1..4,h=4..40,w=4..40
  everyshape check                                  the models under [tool.everyshape] in pyproject.toml"""
# From the worst, the exit code that several checks end in.
_SEVERITY = (2, 1, 3, 4, 0)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    what = add_model(parser)
    what.add_argument("--save", metavar="FILE", help="keep the graph that passed")
    what.add_argument("--budget", metavar="TIME", help="such as 60s: small shapes and boundaries go first")
    what.add_argument("--replay-seed", type=int, metavar="N", help="the seed of the inputs that are replayed")
    for flag, metavar, text in [
        ("--replay", "NAME=SIZE", "try this shape right after the example"),
        ("--replay-mask", "INPUT=ROWS", "its mask rows, such as 'm=full+left:2'"),
        ("--replay-values", "INPUT=STEPS", "its values, such as 'x=scale:30+some:0'"),
    ]:
        what.add_argument(flag, metavar=metavar, help=text, **REPEATABLE)
    add_shared(parser)


def add_model(parser: argparse.ArgumentParser) -> Any:
    """Add the flags that say what the model is, which `fix` has too. The last group of them is returned."""
    kinds = "a script, an .onnx file, hf:NAME, FILE.py:NAME or package.module:NAME"
    parser.add_argument("model", nargs="?", metavar="MODEL", help=kinds)
    parser.add_argument(
        "-m", dest="module", metavar="MODULE", help="run this module as the script, as `python -m` does"
    )
    spec = add_group(parser, "the model's inputs (each repeatable, and overriding what is inferred)")
    for flag, name, metavar, text in [
        ("--input", "inputs", "NAME=SPEC", "such as 'x=float32[batch,3,h,w]'"),
        ("--dim", "dims", "NAME=RANGE", "such as h=4..40, or h=32 for a fixed size"),
        ("--where", "where", "CONDITION", "such as 'k <= h'"),
        ("--example", "example", "NAME=SIZE", "a size to export with (default: chosen)"),
        ("--constant", "constants", "NAME=VALUE", "a keyword argument that is no tensor"),
    ]:
        spec.add_argument(flag, dest=name, metavar=metavar, help=text, **REPEATABLE)
    spec.add_argument("--make-inputs", metavar="FILE.py:NAME", help="a function that replaces drawn inputs")
    formats = "real inputs: .npy, .npz, .pt or .safetensors"
    spec.add_argument("--samples", nargs="+", action="extend", metavar="FILE", help=formats)
    what = add_group(parser, "what to check")
    what.add_argument("--onnx", metavar="FILE", help="an export that you already have")
    what.add_argument("--against", metavar="MODEL", help="what to hold a graph to: another graph, or a model")
    for flag, metavar, text in [
        ("--map", "GRAPH_NAME=OURS", "which input or output a graph's name means"),
        ("--only", "TEXT", "of several files or parts, those with this in their names"),
        ("--ignore", "OUTPUT", "leave an output out of the comparison"),
        ("--ignore-padding", "OUTPUT=MASK", "leave out where an input mask is 0"),
    ]:
        what.add_argument(flag, metavar=metavar, help=text, **REPEATABLE)
    return what


def main(arguments: argparse.Namespace) -> int:
    check_outputs(arguments)
    given = vars(arguments)
    # The check of a named model waits for torch's import, so that starts ahead of the host's own imports.
    is_built_here = ":" in (arguments.model or "") and not ("torch" in given or "python" in given)
    with importing_torch_early() if is_built_here else contextlib.nullcontext():
        from everyshape.cli.project import configured_checks

        with configured_checks(given) as checks:
            return _check_each(arguments, checks)


def _check_each(arguments: argparse.Namespace, checks: "dict[str, Options]") -> int:
    from everyshape.cli.checked import not_begun, report_check
    from everyshape.report.terminal import printable

    codes, results = list[int](), list["Result"]()
    try:
        for name, options in checks.items():
            if codes:
                print()
            try:
                codes.append(report_check(options, results))
            except InputError as error:
                if len(checks) == 1:
                    raise
                print(printable(f"everyshape: error: {name}: {error}"), file=sys.stderr)
                codes.append(2)
    except KeyboardInterrupt as interrupt:
        told = len(codes) + bool(getattr(interrupt, "outcomes", None))
        results += map(not_begun, list(checks.values())[told:])
        raise
    finally:
        if results:
            write_outputs(arguments, results)
    return min(codes, key=_SEVERITY.index)
