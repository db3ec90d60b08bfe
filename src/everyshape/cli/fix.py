"""`everyshape fix`: a verified graph for your script or model."""

import argparse
from pathlib import Path

from everyshape.cli import check
from everyshape.cli.options import add_shared, check_outputs, write_outputs

_EXAMPLES = """examples:
  everyshape fix export.py --out fixed.onnx         keeps the script's names, opset and, if it can, exporter
  everyshape fix model.onnx --against model.py:Net --out fixed.onnx
  everyshape fix model.py:Net --input 'x=float32[batch,t]' --dim t=1..400 --exporter dynamo --out net.onnx

exit codes:
  0  the file passed a fresh search of the whole domain
  1  the file raises at some shapes, or none was written
  4  the check was inconclusive, so nothing could be verified"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the .onnx file to write")
    check.add_model(parser).add_argument(
        "--budget",
        metavar="TIME",
        help="limit for the whole (default 15m): what is verified by then is written",
    )
    add_shared(parser)


def main(arguments: argparse.Namespace) -> int:
    from everyshape.api.fix import FixReport, run_fix
    from everyshape.cli.checked import not_begun
    from everyshape.cli.progress import Progress
    from everyshape.cli.project import configured_checks

    check_outputs(arguments)
    with configured_checks({**vars(arguments), "save": arguments.out}, is_a_fix=True) as checks:
        (options,) = checks.values()
        try:
            with Progress(options.verbose, stages=True) as progress:
                report = run_fix(options, progress)
        except KeyboardInterrupt as interrupt:
            known = [result for _, result in getattr(interrupt, "outcomes", ())]
            for result in known:
                print(FixReport(result, arguments.out), flush=True)
            write_outputs(arguments, known or [not_begun(options)])
            raise
    print(report, flush=True)
    write_outputs(arguments, [report.result])
    if report.result.status == "inconclusive":
        return 4
    return 0 if report.passed else 1
