"""The `--replay` flags, and the commands that go straight to a finding and that repair it."""

import argparse
import shlex
from typing import Any

from everyshape.cli.pairs import read_pairs, read_sizes
from everyshape.engine.cell import Cell
from everyshape.engine.graphs.user_file import UserFile
from everyshape.results.result import Result
from everyshape.search.probe import Probe
from everyshape.search.recipes import ALL_INPUTS
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError, hint
from everyshape.spec.runtime_names import DEFAULT_RUNTIME

_DESCRIBE_THE_CHECK = (
    *("input", "dim", "where", "constant", "make_inputs", "samples"),
    *("onnx", "against", "map", "ignore", "ignore_padding", "rtol", "atol", "custom_ops"),
)


def replay_probes(arguments: argparse.Namespace, case: Case) -> tuple[Probe, ...]:
    if not (
        arguments.replay
        or arguments.replay_mask
        or arguments.replay_values
        or arguments.replay_seed is not None
    ):
        return ()
    try:
        sizes = case.signature.with_example(read_sizes(arguments.replay, "--replay")).example
    except InputError as error:
        raise InputError(str(error).replace("the example", "--replay")) from None
    rows = read_pairs(arguments.replay_mask, "--replay-mask", "attention_mask=full+empty")
    masks = [name for name, tensor in case.signature.inputs.items() if tensor.is_mask]
    for name in rows.keys() - set(masks):
        raise InputError(f"--replay-mask names no mask[...] input: {name!r}; {hint(name, masks)}")
    seed = arguments.seed if arguments.replay_seed is None else arguments.replay_seed
    recipes = read_pairs(arguments.replay_values, "--replay-values", "x=some:0")
    for name in recipes.keys() - {ALL_INPUTS, *case.signature.inputs}:
        raise InputError(
            f"--replay-values names no input with values: {name!r}; {hint(name, case.signature.inputs)}"
        )
    masked, valued = ({name: text.split("+") for name, text in given.items()} for given in (rows, recipes))
    return (Probe.at(sizes, abs(seed), masked, valued),)


def replay_command(
    arguments: argparse.Namespace, cell: Cell, result: Result, stack: str | None, only: str | None
) -> str:
    """A command for the same graph, tried at the example and the counterexample.

    `stack` is what --torch named, and `only` picks the file or the part, where there were several.
    """

    def joined(sizes: dict[str, int] | None) -> str | None:
        return ",".join(f"{name}={size}" for name, size in (sizes or {}).items()) or None

    contents = result.replay or {}
    flags = _shared_flags(arguments, result, stack, only)
    is_ours = not isinstance(cell.graph_source, UserFile)
    if result.exporter and is_ours:
        flags.update(exporter=result.exporter, opset=result.opset)
    if result.transient:
        flags.update(timeout=arguments.timeout, memory=arguments.memory)
    flags.update(
        example=joined(result.example) if is_ours or not result.inferred else None,
        replay=joined(result.counterexample),
        replay_seed=None if contents.get("seed") == arguments.seed else contents.get("seed"),
        replay_mask=[f"{name}={'+'.join(rows)}" for name, rows in contents.get("masks", {}).items()],
        replay_values=[f"{name}={'+'.join(steps)}" for name, steps in contents.get("values", {}).items()],
    )
    # A jump in a reduced precision's error shows only beside the other shapes.
    few = [] if "where other shapes have" in (result.message or "") else ["--shapes", "1"]
    return _command("check", arguments, flags, [*few, "--no-diagnose"])


def fix_command(arguments: argparse.Namespace, result: Result, stack: str | None, only: str | None) -> str:
    """The command that repairs a finding, within the exporters and opsets that were named."""
    flags = _shared_flags(arguments, result, stack, only)
    flags.update(
        example=arguments.example, exporter=arguments.exporter, opset=arguments.opset and result.opset
    )
    return _command("fix", arguments, flags, ["--out", "fixed.onnx"])


def _shared_flags(
    arguments: argparse.Namespace, result: Result, stack: str | None, only: str | None
) -> dict[str, Any]:
    return {
        **{name: getattr(arguments, name) for name in _DESCRIBE_THE_CHECK},
        **({"torch": stack} if stack else {"python": arguments.python}),
        "runtime": None if result.runtime == DEFAULT_RUNTIME else result.runtime,
        "runtime_python": arguments.runtime_python,
        "after": result.after,
        "seed": arguments.seed or None,
        "values": None if arguments.values == "ordinary" else arguments.values,
        "only": only,
    }


def _command(name: str, arguments: argparse.Namespace, flags: dict[str, Any], more: list[str]) -> str:
    words = ["everyshape", name, *(["-m", arguments.module] if arguments.module else [arguments.model])]
    for flag, given in flags.items():
        for value in given if isinstance(given, list) else [given]:
            words += [] if value is None else [f"--{flag.replace('_', '-')}", str(value)]
    return shlex.join([*words, *more, *(["--", *arguments.script_words] if arguments.script_words else [])])
