"""The `everyshape` command. Each subcommand is a module with `add_arguments` and `main`, imported when chosen."""

import argparse
import atexit
import errno
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import MutableSequence, Sequence
from typing import NoReturn

from everyshape.spec.errors import InputError

COMMANDS = {
    "check": "test your export script, graph or model at every shape",
    "fix": "repair a finding, and write a graph that has been verified",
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
  1  a finding (check), no whole repair (fix), or a change from the recorded results (run, diff)
  2  bad input, or an invalid result
  3  something that was asked for by name could not run on this machine
  4  nothing failed, but a file could not be compared with a model"""
_HARNESS_BUG, _INTERRUPTED, _BROKEN_PIPE = 70, 130, 141
_FAULTS_OF_THE_MACHINE = {
    errno.ENOSPC,
    errno.EDQUOT,
    errno.ENOMEM,
    errno.EMFILE,
    errno.ENFILE,
    errno.EAGAIN,
    errno.EROFS,
}


class _Parser(argparse.ArgumentParser):
    """A parser whose errors take one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    # Not list(): once the `list` command has been imported, that name is its module here.
    words = [*(sys.argv[1:] if argv is None else argv)]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        # What follows -- is a script's own command line.
        cut = words.index("--") if words[:1] in (["check"], ["fix"]) and "--" in words else len(words)
        parser, command = _parsers(words)
        arguments = parser.parse_args(words[:cut])
        arguments.typed = _typed(command, words[1:cut], arguments)
        arguments.script_words = words[cut + 1 :]
        if argv is None:
            for ending in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)):
                if signal.getsignal(ending) is signal.SIG_DFL:  # Else it is ignored, as under nohup.
                    signal.signal(ending, signal.default_int_handler)
            atexit.register(gc.freeze)  # Spares the last collection, of a process that is ending.
        return int(arguments.main(arguments))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        print("everyshape: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except Exception as error:
        return _report(error)


def _report(error: Exception) -> int:
    """Say what ended the command, and give its exit code. Python's own would be 1, which means a finding."""
    import traceback

    from everyshape.protocol.errors import Unavailable
    from everyshape.report.terminal import printable

    if isinstance(error, InputError):
        print(f"everyshape: error: {printable(str(error))}", file=sys.stderr)
        return 2
    if isinstance(error, Unavailable) or (
        isinstance(error, OSError) and error.errno in _FAULTS_OF_THE_MACHINE
    ):
        print(f"everyshape: this machine could not run it: {printable(str(error))}", file=sys.stderr)
        return 3
    print(f"{traceback.format_exc()}everyshape: this is a bug in everyshape, not a verdict", file=sys.stderr)
    return _HARNESS_BUG


def _typed(command: argparse.ArgumentParser, words: Sequence[str], parsed: argparse.Namespace) -> set[str]:
    """The flags that are on the command line, even with the value that is their default."""
    unset: dict[str, object] = {
        name: [] if isinstance(value, MutableSequence) else None for name, value in vars(parsed).items()
    }
    again = vars(command.parse_args(words, argparse.Namespace(**unset)))
    return {name for name, value in again.items() if value != unset[name]}


def _parsers(words: Sequence[str]) -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    """The parser of the whole command line, and that of its command."""
    style = argparse.RawDescriptionHelpFormatter
    description = "Test PyTorch-to-ONNX exports with dynamic shapes against eager torch, at every shape."
    parser = _Parser(prog="everyshape", description=description, epilog=EXIT_CODES, formatter_class=style)
    if "--version" in words[:1]:
        from importlib.metadata import version

        parser.add_argument("--version", action="version", version=f"everyshape {version('everyshape')}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    chosen: argparse.ArgumentParser = parser
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, formatter_class=style)
        if name in words[:1]:
            module = importlib.import_module(f"everyshape.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
            chosen = command
    return parser, chosen
