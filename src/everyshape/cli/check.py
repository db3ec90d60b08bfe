"""`everyshape check`: your own script, graph or model."""

import argparse
import contextlib
import functools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from everyshape.cli import options
from everyshape.cli.pairs import read_literal, read_pairs, read_sizes
from everyshape.processes.server_process import importing_torch_early
from everyshape.spec.errors import InputError
from everyshape.spec.files import check_writable
from everyshape.spec.quantities import seconds, split_commas

if TYPE_CHECKING:
    from everyshape.api.job import Job
    from everyshape.engine.cell import Cell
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
    many: dict[str, Any] = {"action": "append", "default": []}
    what.add_argument("--save", type=Path, metavar="FILE", help="keep the graph that passed")
    what.add_argument("--budget", metavar="TIME", help="such as 60s: small shapes and boundaries go first")
    what.add_argument("--replay", metavar="NAME=SIZE", help="try this shape right after the example", **many)
    what.add_argument("--replay-seed", type=int, metavar="N", help="the seed of that shape's inputs")
    what.add_argument(
        "--replay-mask", metavar="INPUT=ROWS", help="its mask rows, such as 'm=full+left:2'", **many
    )
    what.add_argument(
        "--replay-values", metavar="INPUT=STEPS", help="its values, such as 'x=scale:30+some:0'", **many
    )
    options.add_shared(parser)


def add_model(parser: argparse.ArgumentParser) -> Any:
    """Add the flags that say what the model is, which `fix` has too. The last group of them is returned."""
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="a script, an .onnx file, hf:NAME, FILE.py:NAME or package.module:NAME",
    )
    parser.add_argument(
        "-m", dest="module", metavar="MODULE", help="run this module as the script, as `python -m` does"
    )
    spec = parser.add_argument_group("the model's inputs (each repeatable, and overriding what is inferred)")
    many: dict[str, Any] = {"action": "append", "default": []}
    spec.add_argument("--input", metavar="NAME=SPEC", help="such as 'x=float32[batch,3,h,w]'", **many)
    spec.add_argument("--dim", metavar="NAME=RANGE", help="such as h=4..40, or h=32 for a fixed size", **many)
    spec.add_argument("--where", metavar="CONDITION", help="such as 'k <= h'", **many)
    spec.add_argument(
        "--example", metavar="NAME=SIZE", help="a size to export with (default: chosen)", **many
    )
    spec.add_argument("--constant", metavar="NAME=VALUE", help="a keyword argument that is no tensor", **many)
    spec.add_argument("--make-inputs", metavar="FILE.py:NAME", help="a function that replaces drawn inputs")
    spec.add_argument(
        "--samples",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="real inputs: .npy, .npz, .pt or .safetensors",
    )
    what = parser.add_argument_group("what to check")
    what.add_argument("--onnx", type=Path, metavar="FILE", help="an export that you already have")
    what.add_argument("--against", metavar="MODEL", help="what to hold a graph to: another graph, or a model")
    what.add_argument(
        "--map", metavar="GRAPH_NAME=OURS", help="which input or output a graph's name means", **many
    )
    what.add_argument(
        "--only", metavar="TEXT", help="of several files or parts, those with this in their names", **many
    )
    what.add_argument("--ignore", metavar="OUTPUT", help="leave an output out of the comparison", **many)
    what.add_argument(
        "--ignore-padding", metavar="OUTPUT=MASK", help="leave out where an input mask is 0", **many
    )
    return what


def main(arguments: argparse.Namespace) -> int:
    from everyshape.cli.project import configured_checks

    codes, results = [], list["Result"]()
    with configured_checks(arguments, add_arguments) as checks:
        check = _check if len(checks) == 1 else _check_one_of_several
        try:
            for number, each in enumerate(checks):
                print(end="\n" * bool(number))
                with _early_start(each):
                    codes.append(check(each, results))
        except KeyboardInterrupt as interrupt:
            told = len(codes) + bool(getattr(interrupt, "outcomes", None))
            results += [not_begun(each) for each in checks[told:]]
            raise
        finally:
            if results:
                options.write_outputs(checks[0], results)
    return min(codes, key=_SEVERITY.index)


def not_begun(arguments: argparse.Namespace) -> "Result":
    """The result of a check that Ctrl-C stopped before it had any. An older --json must not pass for this run's."""
    from everyshape.engine.unfinished import NOT_BEGUN
    from everyshape.results.result import NO_TORCH, Result
    from everyshape.spec.case import ORIGINAL
    from everyshape.spec.runtime_names import DEFAULT_RUNTIME, Deployment

    name = arguments.module or arguments.model
    runtime = Deployment.parse(next(iter(arguments.runtime), DEFAULT_RUNTIME)).runtime
    return Result(
        name, ORIGINAL, NO_TORCH, None, None, runtime, "inconclusive", message=NOT_BEGUN, unfinished=True
    )


def _early_start(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    """The check of a named model waits for torch's import, so that starts ahead of the host's own imports."""
    is_built_here = ":" in (arguments.model or "") and not (arguments.torch or arguments.python)
    return importing_torch_early() if is_built_here else contextlib.nullcontext()


def _check_one_of_several(arguments: argparse.Namespace, results: list["Result"]) -> int:
    from everyshape.report.terminal import printable

    try:
        return _check(arguments, results)
    except InputError as error:
        print(printable(f"everyshape: error: {arguments.name}: {error}"), file=sys.stderr)
        return 2


def _check(arguments: argparse.Namespace, results: list["Result"]) -> int:
    """Check one model, print its report and add its results."""
    from everyshape.api.check import run_check
    from everyshape.api.check_report import CheckReport
    from everyshape.cli.progress import Progress
    from everyshape.cli.replay import replay_probes
    from everyshape.engine.unfinished import Interrupted

    budget = None if arguments.budget is None else seconds(arguments.budget)
    job, choice = job_of(arguments), options.choice_of(arguments)
    settings = options.settings_of(arguments, budget=budget)
    if arguments.reproducers:
        check_writable(arguments.reproducers)
    replay = functools.partial(replay_probes, arguments)
    try:
        with Progress(arguments.verbose, stages=True) as progress:
            outcomes = run_check(
                job, choice, settings, arguments.jobs, arguments.reproducers, progress, replay
            )
    except Interrupted as interrupted:
        results += [result for _, result in interrupted.outcomes]
        _print_report(arguments, interrupted.outcomes, choice.torches)
        raise
    report = CheckReport(tuple(result for _, result in outcomes))
    results += report.results
    _print_report(arguments, outcomes, choice.torches)
    report.raise_if_invalid()
    statuses = {result.status for result in report.results}
    if statuses == {"skip"} or choice.names_something_unavailable([(c, r) for c, r in outcomes if c]):
        return 3
    if report.findings:
        return 1
    return 4 if "inconclusive" in statuses else 0


def _print_report(
    arguments: argparse.Namespace, outcomes: "Sequence[tuple[Cell | None, Result]]", stacks: Sequence[str]
) -> None:
    from everyshape.api.check_report import CheckReport
    from everyshape.cli.explain import advice_for
    from everyshape.cli.replay import fix_command, replay_command
    from everyshape.report.terminal import printable

    report = CheckReport(tuple(result for _, result in outcomes))
    models, texts, fixes = report.by_model(), [], dict[str, None]()
    for model in models:
        # The error that ends the command tells of a lone model that is at fault.
        if len(models) == 1 and {result.status for result in model.results} - {"skip"} == {"invalid"}:
            continue
        texts.append(model.heading())
        cells = [cell for cell, result in outcomes if result.case == model.results[0].case]
        for cell, result, section in zip(cells, model.results, model.sections(), strict=True):
            texts.append(section)
            if result.is_finding and cell:
                stack = cell.torch if cell.torch in stacks else None
                only = result.case.removeprefix(arguments.module or arguments.model).strip(": ")
                part = only if len(models) > 1 or arguments.only else None
                texts.append(printable(f"  replay: {replay_command(arguments, cell, result, stack, part)}"))
                if result.has_torch_model:
                    fixes[fix_command(arguments, result, stack, part)] = None
    texts += map(printable, advice_for([result for result in report.findings if result.has_torch_model]))
    texts += [printable(f"To repair it: {command}") for command in fixes]
    texts += [report.headline()] if len(models) > 1 else []
    print("\n\n".join(texts), end="\n" * bool(texts), flush=True)


def job_of(arguments: argparse.Namespace) -> "Job":
    from everyshape.api.job import Job
    from everyshape.infer.draft import Overrides
    from everyshape.protocol.example import Script

    model, words = arguments.model, tuple(arguments.script_words)
    if arguments.module and model:
        raise InputError(
            f"give either -m {arguments.module} or {model}. A script's own arguments go after --"
        )
    if words and not (arguments.module or model.endswith(".py")):
        raise InputError(f"what follows -- is for a script, and {model} is none")
    constants = read_pairs(arguments.constant, "--constant", "use_cache=False")
    overrides = Overrides(
        inputs=read_pairs(arguments.input, "--input", "'x=float32[batch,3,h,w]'"),
        dims=read_pairs(arguments.dim, "--dim", "h=4..40"),
        where=arguments.where,
        example=read_sizes(arguments.example, "--example"),
        constants={name: read_literal(text) for name, text in constants.items()},
        ignore=split_commas(arguments.ignore),
        ignore_padding=read_pairs(arguments.ignore_padding, "--ignore-padding", "logits=attention_mask"),
    )
    return Job(
        Script(arguments.module or model, words, bool(arguments.module))
        if words or arguments.module
        else model,
        overrides,
        arguments.make_inputs,
        arguments.onnx,
        arguments.against,
        arguments.samples,
        read_pairs(arguments.map, "--map", "input.1=image"),
        only=arguments.only,
        save=arguments.save,
    )
