"""The `everyshape` command. Each subcommand is a module with `add_arguments` and `main`, imported when chosen."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from everyshape.spec.errors import InputError

COMMANDS = {
    "check": "test your own model at every shape",
    "run": "run cases of the registry, or your own case files",
    "explain": "look up an export error: its cases, versions and workarounds",
    "list": "list the cases",
    "report": "build the compatibility table from results",
    "diff": "show regressions and fixes between two runs or two torch versions",
    "merge": "combine the results of several runs",
    "stacks": "show, build or remove the pinned environments",
}
EXIT_CODES = """exit codes:
  0  nothing to act on
  1  a finding (check), or a change from the recorded results (run, diff)
  2  bad input, or an invalid result
  3  a stack or runtime that was asked for by name could not run"""
_HARNESS_BUG = 70


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    # Not list(): once the `list` command has been imported, that name is its module here.
    words = [*(sys.argv[1:] if argv is None else argv)]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        arguments = _parser(words).parse_args(words)
        if argv is None:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        return int(arguments.main(arguments))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (InputError, OSError) as error:
        from everyshape.report.terminal import printable

        print(f"everyshape: error: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("everyshape: interrupted; finished cells are cached", file=sys.stderr)
        return 128 + signal.SIGINT
    except Exception:
        import traceback

        # Python's own exit code for this is 1, which scripts would read as a finding.
        print(
            f"{traceback.format_exc()}everyshape: this is a bug in everyshape, not a verdict", file=sys.stderr
        )
        return _HARNESS_BUG


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    style = argparse.RawDescriptionHelpFormatter
    description = "Test PyTorch-to-ONNX exports with dynamic shapes against eager torch, at every shape."
    parser = _Parser(prog="everyshape", description=description, epilog=EXIT_CODES, formatter_class=style)
    if "--version" in words[:1]:
        from importlib.metadata import version

        parser.add_argument("--version", action="version", version=f"everyshape {version('everyshape')}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, formatter_class=style)
        if name in words[:1]:
            module = importlib.import_module(f"everyshape.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    return parser
