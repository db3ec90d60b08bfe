"""Run one check for the command line: its report, the commands that replay and repair a finding, and its exit code."""

import re
from collections.abc import Sequence
from typing import Any

from everyshape.api.check import Checked, run_check
from everyshape.api.check_report import CheckReport
from everyshape.cli.progress import Progress
from everyshape.engine.cell import Cell
from everyshape.engine.targets import names_something_unavailable
from everyshape.evidence import Evidence, Gap, Missing
from everyshape.options import Options, command_line
from everyshape.protocol.example import Script
from everyshape.report.terminal import printable
from everyshape.results.result import Result
from everyshape.spec.runtime_names import DEFAULT_RUNTIME

# The options that say what is checked, which a command for the same finding needs again.
_OF_THE_PROBLEM = (
    *("inputs", "dims", "where", "constants", "make_inputs", "samples"),
    *("onnx", "against", "map", "ignore", "ignore_padding", "rtol", "atol", "custom_ops"),
)


def report_check(options: Options, results: list[Result]) -> int:
    """Check one model, print its report, add its results and give the exit code."""
    try:
        with Progress(options.verbose, stages=True) as progress:
            checked = run_check(options, progress)
    except KeyboardInterrupt as interrupt:
        known = getattr(interrupt, "outcomes", ())
        results += [result for _, result in known]
        _print_report(options, known)
        raise
    report = CheckReport(tuple(result for _, result in checked))
    results += report.results
    _print_report(options, checked)
    report.raise_if_invalid()
    statuses = {result.status for result in report.results}
    if statuses == {"skip"} or names_something_unavailable(options, [(c, r) for c, r in checked if c]):
        return 3
    if report.findings:
        return 1
    return 4 if "inconclusive" in statuses else 0


def not_begun(options: Options) -> Result:
    """The result of a check that Ctrl-C stopped before it had any. An older --json must not pass for this run's."""
    from everyshape.api.job import key_without_cell
    from everyshape.run.result import result_of

    evidence = Evidence([Gap(Missing.END_OF_SEARCH, "interrupted before any shape was compared")])
    evidence.describe(unfinished=True)
    return result_of(key_without_cell(_name_of(options), options), evidence)


def _name_of(options: Options) -> str:
    return options.model.name if isinstance(options.model, Script) else str(options.model)


def _print_report(options: Options, checked: Sequence[Checked]) -> None:
    from everyshape.cli.explain import advice_for

    report = CheckReport(tuple(result for _, result in checked))
    models, texts, fixes = report.by_model(), [], dict[str, None]()
    for model in models:
        # The error that ends the command tells of a lone model that is at fault.
        if len(models) == 1 and {result.status for result in model.results} - {"skip"} == {"invalid"}:
            continue
        texts.append(model.heading())
        cells = [cell for cell, result in checked if result.case == model.results[0].case]
        for cell, result, section in zip(cells, model.results, model.sections(), strict=True):
            texts.append(section)
            if result.is_finding and cell:
                same = _same_target(options, cell, result, is_one_of_several=len(models) > 1)
                texts.append(printable(f"  replay: {_replay_command(options, cell, result, same)}"))
                if result.has_torch_model:
                    fixes[_fix_command(options, result, same)] = None
    texts += map(printable, advice_for([result for result in report.findings if result.has_torch_model]))
    texts += [printable(f"To repair it: {command}") for command in fixes]
    if len(models) > 1:
        texts.append(report.headline())
    if texts:
        print("\n\n".join(texts), flush=True)


def _same_target(options: Options, cell: Cell, result: Result, is_one_of_several: bool) -> dict[str, Any]:
    same = {name: getattr(options, name) for name in _OF_THE_PROBLEM}
    if cell.torch in options.torch:
        same["torch"] = cell.torch
    else:
        same["python"] = options.python
    if result.runtime != DEFAULT_RUNTIME:
        same["runtime"] = result.runtime
    same.update(runtime_python=options.runtime_python, after=result.after, seed=options.seed or None)
    if options.values != "ordinary":
        same["values"] = options.values
    if is_one_of_several or options.only:
        same["only"] = result.case.removeprefix(_name_of(options)).strip(": ")
    return same


def _replay_command(options: Options, cell: Cell, result: Result, same: dict[str, Any]) -> str:
    """A command for the same graph, tried at the example and the counterexample."""
    flags, contents, is_ours = dict(same), result.replay or {}, cell.problem.graph is None
    if result.exporter and is_ours:
        flags.update(exporter=result.exporter, opset=result.opset)
    if result.transient:
        flags.update(timeout=f"{options.timeout:g}", memory=options.memory)
    if is_ours or not result.inferred:
        flags["example"] = result.example
    flags["replay"] = result.counterexample
    if contents.get("seed") != options.seed:
        flags["replay_seed"] = contents.get("seed")
    flags["replay_mask"] = {name: "+".join(rows) for name, rows in contents.get("masks", {}).items()}
    flags["replay_values"] = {name: "+".join(steps) for name, steps in contents.get("values", {}).items()}
    # A jump in a narrow graph's error, and the agreement of its labels, show only beside the other shapes.
    if not re.search("where other shapes have|over all shapes", result.message or ""):
        flags["shapes"] = 1
    return command_line("check", options.model, flags, ["--no-diagnose"])


def _fix_command(options: Options, result: Result, same: dict[str, Any]) -> str:
    """The command that repairs a finding, within the exporters and opsets that were named."""
    opset = result.opset if options.opset else None
    flags = {**same, "example": options.example, "exporter": options.exporter, "opset": opset}
    return command_line("fix", options.model, flags, ["--out", "fixed.onnx"])
