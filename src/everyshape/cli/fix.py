"""`everyshape fix`: a verified graph for your script or model."""

import argparse
from pathlib import Path

from everyshape.cli import check, options
from everyshape.spec.files import check_writable
from everyshape.spec.quantities import seconds

_EXAMPLES = """examples:
  everyshape fix export.py --out fixed.onnx         keeps the script's names, opset and, if it can, exporter
  everyshape fix model.onnx --against model.py:Net --out fixed.onnx
  everyshape fix model.py:Net --input 'x=float32[batch,t]' --dim t=1..400 --exporter dynamo --out net.onnx

exit codes:
  0  the file passed a fresh search of the whole domain
  1  the file raises at some shapes, or none was written"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the .onnx file to write")
    check.add_model(parser).add_argument(
        "--budget",
        metavar="TIME",
        help="limit for the whole (default 15m): what is verified by then is written",
    )
    parser.set_defaults(save=None)
    options.add_shared(parser)


def main(arguments: argparse.Namespace) -> int:
    from everyshape.api.fix import FixReport, run_fix
    from everyshape.cli.progress import Progress
    from everyshape.cli.project import configured_checks

    here = Path.cwd()
    with configured_checks(arguments, check.add_arguments) as (chosen,):
        chosen.save = arguments.out if Path.cwd() == here else here / arguments.out.expanduser()
        settings = options.settings_of(
            chosen, budget=None if chosen.budget is None else seconds(chosen.budget)
        )
        if chosen.reproducers:
            check_writable(chosen.reproducers)
        job, choice = check.job_of(chosen), options.choice_of(chosen)
        try:
            with Progress(chosen.verbose, stages=True) as progress:
                report = run_fix(job, choice, settings, chosen.jobs, chosen.reproducers, progress)
        except KeyboardInterrupt as interrupt:
            known = [result for _, result in getattr(interrupt, "outcomes", ())]
            for result in known:
                print(FixReport(result, chosen.save), flush=True)
            options.write_outputs(chosen, known or [check.not_begun(chosen)])
            raise
        print(report, flush=True)
        options.write_outputs(chosen, [report.result])
    return int(not report.passed)
