"""`everyshape check`: your own model."""

import argparse
import ast
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from everyshape.cli import options
from everyshape.spec.case import Case, Definition
from everyshape.spec.errors import InputError, hint
from everyshape.spec.quantities import seconds, split_commas, whole_number
from everyshape.spec.runtime_names import DEFAULT_RUNTIME

if TYPE_CHECKING:
    from everyshape.results.result import Result
    from everyshape.search.probe import Probe

_EXAMPLE = "everyshape check model.py:Net --input 'x=float32[batch,3,h,w]' --dim batch=1..4,h=4..40,w=4..40"
_DESCRIBE_THE_CHECK = (
    *("input", "dim", "where", "constant", "make_inputs"),
    *("onnx", "ignore", "ignore_padding", "rtol", "atol"),
)
# A comma or space that starts the next NAME=, and is not inside brackets.
_NEXT_PAIR = re.compile(r"(?<=\S)[,;\s]+(?=\w(?:[\w.]|\[\d+\])*\s*=)(?![^\[(]*[\])])")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"example:\n  {_EXAMPLE}"
    parser.add_argument(
        "model", metavar="FILE.py:NAME", help="a class, factory or instance; or package.module:NAME"
    )
    spec = parser.add_argument_group("the model's inputs (each repeatable)")
    many: dict[str, Any] = {"action": "append", "default": []}
    spec.add_argument("--input", metavar="NAME=SPEC", help="such as 'x=float32[batch,3,h,w]'", **many)
    spec.add_argument("--dim", metavar="NAME=RANGE", help="such as h=4..40, or h=32 for a fixed size", **many)
    spec.add_argument("--where", metavar="CONDITION", help="such as 'k <= h'", **many)
    spec.add_argument(
        "--example", metavar="NAME=SIZE", help="a size to export with (default: chosen)", **many
    )
    spec.add_argument("--constant", metavar="NAME=VALUE", help="a keyword argument that is no tensor", **many)
    spec.add_argument("--make-inputs", metavar="FILE.py:NAME", help="a function that replaces drawn inputs")
    what = parser.add_argument_group("what to check")
    what.add_argument("--onnx", type=Path, metavar="FILE", help="an export that you already have")
    what.add_argument("--ignore", metavar="OUTPUT", help="leave an output out of the comparison", **many)
    what.add_argument(
        "--ignore-padding", metavar="OUTPUT=MASK", help="leave out where an input mask is 0", **many
    )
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


def main(arguments: argparse.Namespace) -> int:
    from everyshape.api.check import run_check
    from everyshape.api.check_report import CheckReport
    from everyshape.cli.explain import advice_for
    from everyshape.cli.progress import Progress
    from everyshape.engine.graphs.user_file import UserFile
    from everyshape.report.terminal import printable
    from everyshape.sources.named import NamedModel
    from everyshape.sources.subject import Subject

    case = _case(arguments)
    subject = Subject(arguments.model, case, NamedModel.find(arguments.model, arguments.make_inputs))
    graph = arguments.onnx and UserFile.find(arguments.onnx)
    budget = None if arguments.budget is None else seconds(arguments.budget)
    choice = options.choice_of(arguments)
    settings = options.settings_of(arguments, budget=budget, replay=_replay_probes(arguments, case))
    if arguments.reproducers:
        options.check_writable(arguments.reproducers)
    with Progress(arguments.verbose) as progress:
        outcomes = run_check(
            subject, graph, choice, settings, arguments.jobs, arguments.reproducers, progress
        )
    report = CheckReport(tuple(result for _, result in outcomes))
    options.write_outputs(arguments, report.results)

    statuses = {result.status for result in report.results}
    if statuses - {"skip"} != {"invalid"}:
        print(report.headline())
        for (cell, result), section in zip(outcomes, report.sections(), strict=True):
            print(f"\n{section}")
            if result.is_finding:
                command = _replay_command(
                    arguments, result, cell.torch if cell.torch in choice.torches else None
                )
                print(printable(f"\n  replay: {command}"))
        for advice in advice_for(report.findings):
            print(printable(f"\n{advice}"))
    sys.stdout.flush()
    report.raise_if_invalid()
    if statuses == {"skip"} or choice.names_something_unavailable(outcomes):
        return 3
    return int(bool(report.findings))


def _case(arguments: argparse.Namespace) -> Case:
    if not arguments.input:
        raise InputError(f"describe the model's inputs with --input, like this: {_EXAMPLE}")
    return Case(
        Definition("model"),
        inputs=_pairs(arguments.input, "--input", "'x=float32[batch,3,h,w]'"),
        dims=_pairs(arguments.dim, "--dim", "h=4..40"),
        where=arguments.where,
        example=_sizes(arguments.example, "--example"),
        constants={
            n: _literal(text)
            for n, text in _pairs(arguments.constant, "--constant", "use_cache=False").items()
        },
        ignore=split_commas(arguments.ignore),
        ignore_padding=_pairs(arguments.ignore_padding, "--ignore-padding", "logits=attention_mask"),
    )


def _pairs(words: Sequence[str], flag: str, example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in (item for word in words for item in _NEXT_PAIR.split(word.strip(",; "))):
        name, equals, value = (part.strip() for part in item.partition("="))
        if not (name and equals and value):
            raise InputError(
                f"cannot read {flag} {item!r}: write a name, = and a value, like {flag} {example}"
            )
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name} twice, as {pairs[name]} and {value}: keep one")
    return pairs


def _sizes(words: Sequence[str], flag: str) -> dict[str, int]:
    return {name: whole_number(text, f"{flag} {name}") for name, text in _pairs(words, flag, "h=16").items()}


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False", "none": "None"}.get(text.lower(), text))
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return text


def _replay_probes(arguments: argparse.Namespace, case: Case) -> tuple["Probe", ...]:
    from everyshape.search.probe import Probe

    if not (
        arguments.replay
        or arguments.replay_mask
        or arguments.replay_values
        or arguments.replay_seed is not None
    ):
        return ()
    try:
        sizes = case.signature.with_example(_sizes(arguments.replay, "--replay")).example
    except InputError as error:
        raise InputError(str(error).replace("the example", "--replay")) from None
    rows = _pairs(arguments.replay_mask, "--replay-mask", "attention_mask=full+empty")
    masks = [name for name, tensor in case.signature.inputs.items() if tensor.is_mask]
    for name in rows.keys() - set(masks):
        raise InputError(f"--replay-mask names no mask[...] input: {name!r}; {hint(name, masks)}")
    seed = arguments.seed if arguments.replay_seed is None else arguments.replay_seed
    recipes = _pairs(arguments.replay_values, "--replay-values", "x=some:0")
    for name in recipes.keys() - (case.signature.inputs.keys() - set(masks)):
        raise InputError(
            f"--replay-values names no input with values: {name!r}; {hint(name, case.signature.inputs)}"
        )
    masked, valued = ({name: text.split("+") for name, text in given.items()} for given in (rows, recipes))
    return (Probe.at(sizes, abs(seed), masked, valued),)


def _replay_command(arguments: argparse.Namespace, result: "Result", stack: str | None) -> str:
    """A command for the same export, tried at the example and the counterexample. `stack` is what --torch named."""

    def joined(sizes: dict[str, int] | None) -> str | None:
        return ",".join(f"{name}={size}" for name, size in (sizes or {}).items()) or None

    contents = result.replay or {}
    flags: dict[str, Any] = {name: getattr(arguments, name) for name in _DESCRIBE_THE_CHECK}
    flags.update({"torch": stack} if stack else {"python": arguments.python})
    if result.exporter:
        flags.update(exporter=result.exporter, opset=result.opset)
    if result.transient:
        flags.update(timeout=arguments.timeout, memory=arguments.memory)
    flags.update(
        runtime=None if result.runtime == DEFAULT_RUNTIME else result.runtime,
        seed=arguments.seed or None,
        example=joined(result.example),
        replay=joined(result.counterexample),
        replay_seed=None if contents.get("seed") == arguments.seed else contents.get("seed"),
        replay_mask=[f"{name}={'+'.join(rows)}" for name, rows in contents.get("masks", {}).items()],
        replay_values=[f"{name}={'+'.join(steps)}" for name, steps in contents.get("values", {}).items()],
    )
    words = ["everyshape", "check", arguments.model]
    for name, given in flags.items():
        for value in given if isinstance(given, list) else [given]:
            words += [] if value is None else [f"--{name.replace('_', '-')}", str(value)]
    return shlex.join([*words, "--shapes", "1", "--no-diagnose"])
