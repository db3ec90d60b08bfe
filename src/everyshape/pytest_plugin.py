"""One pytest test per cell, held to a record. Enable it with `-p everyshape.pytest_plugin`.

    @pytest.mark.everyshape(cases="cases", record="record")
    def test_cell(cell):
        cell.verify()

Both folders are relative to the test's file. Each model under `[tool.everyshape]` in pyproject.toml is a test too.
"""

import argparse
import collections
import contextlib
import json
import os
import re
import shlex
import sys
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from everyshape.events import BuildingStack, Event, Notice
from everyshape.pytest_models import ProjectFile
from everyshape.spec.errors import InputError
from everyshape.spec.project import FILE as PROJECT_FILE
from everyshape.spec.quantities import split_commas
from everyshape.spec.runtime_names import DEFAULT_RUNTIME

if TYPE_CHECKING:
    from everyshape.conformance.suite import Suite
    from everyshape.engine.cell import Cell
    from everyshape.results.result import Result

_PROPERTY = "everyshape"
_SUITES = pytest.StashKey["dict[tuple[Path, Path], Suite]"]()
_CLEANUP = pytest.StashKey[contextlib.ExitStack]()
_PREFIX = "--everyshape-"
_REPEATABLE: dict[str, Any] = {"action": "append", "default": []}
_OPTIONS: dict[str, dict[str, Any]] = {
    "case": {**_REPEATABLE, "help": "an id, a family or a file; repeatable"},
    "torch": {**_REPEATABLE, "help": "a pinned torch version; repeatable"},
    "python": {**_REPEATABLE, "help": "an interpreter that has torch; repeatable"},
    "exporter": {**_REPEATABLE, "help": "torchscript, dynamo, dynamo-axes or transformers; repeatable"},
    "opset": {**_REPEATABLE, "help": "an ONNX opset; repeatable"},
    "runtime": {**_REPEATABLE, "help": f"{DEFAULT_RUNTIME}, ort-cuda, onnx-tf, ...; repeatable"},
    "after": {**_REPEATABLE, "help": "a tool to run on each graph first, such as onnxslim; repeatable"},
    "runtime-python": {"metavar": "PATH", "help": "an interpreter for the runtime alone"},
    "matrix": {"action": "store_true", "help": "the full matrix; the options above then filter it"},
    "shard": {"metavar": "I/N", "help": "the I-th of N parts of the cases"},
    "cases": {"type": Path, "metavar": "DIR", "help": "another folder of cases"},
    "record": {"type": Path, "metavar": "DIR", "help": "another record folder"},
    "update-record": {"action": "store_true", "help": "write the results into the record"},
    "require-record": {"action": "store_true", "help": "fail a cell that has nothing to compare with"},
    "shapes": {"type": int, "help": "shapes per cell (default 600)"},
    "seed": {"type": int, "help": "the seed of the search"},
    "values": {"help": "extreme: a difference at extreme values is a finding too"},
    "jobs": {"type": int, "help": "cells at once, without xdist (default: one per core, up to 8)"},
    "cell-timeout": {"metavar": "SECONDS", "help": "limit per export or shape"},
    "no-cache": {"action": "store_true", "help": "neither read nor write cached results"},
}


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    about = f"dynamic-shape conformance (each also works without `{_PREFIX[2:]}`, unless that name is taken)"
    group = parser.getgroup("everyshape", about)
    for name, settings in _OPTIONS.items():
        group.addoption(_PREFIX + name, **settings)
    # Named in a conftest's `pytest_plugins`, this comes too late for the hook below.
    if any(name.endswith("conftest.py") for name, _ in pluginmanager.list_name_plugin()):
        config: Any = pluginmanager.get_plugin("pytestconfig")
        given = [*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
        _add_short_options(parser, [*given, *config.invocation_params.args])


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> Generator[None, None, None]:
    yield
    _add_short_options(parser, args)


def _add_short_options(parser: pytest.Parser, words: Sequence[str]) -> None:
    """Take each unprefixed option that was given and that nobody else knows, so that none can clash."""
    unknown = {word.partition("=")[0] for word in parser.parse_known_and_unknown_args(words)[1]}
    for name, settings in _OPTIONS.items():
        if f"--{name}" in unknown:
            parser.getgroup("everyshape").addoption(f"--{name}", dest=_destination(name), **settings)


def _destination(name: str) -> str:
    return f"everyshape_{name.replace('-', '_')}"


def _options(config: pytest.Config) -> argparse.Namespace:
    """Our options, under their names without the prefix."""
    values = {name.replace("-", "_"): config.getoption(_destination(name)) for name in _OPTIONS}
    return argparse.Namespace(**values)


def _show(event: Event) -> None:
    """Tell of what would otherwise be minutes of silence. pytest shows the rest of the events as its log."""
    if isinstance(event, (BuildingStack, Notice)):
        print(event, file=sys.__stderr__)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "everyshape(cases, record): give the `cell` fixture every cell of these cases"
    )
    config.stash[_SUITES], config.stash[_CLEANUP] = {}, contextlib.ExitStack()
    if not _is_xdist_worker(config):
        config.pluginmanager.register(_Summary(config))
    # A bare `pytest` looks only under `testpaths`, where those are set.
    project = config.rootpath / PROJECT_FILE
    if config.args_source is pytest.Config.ArgsSource.TESTPATHS and project.is_file():
        config.args.append(str(project))


def pytest_unconfigure(config: pytest.Config) -> None:
    config.stash.get(_CLEANUP, contextlib.ExitStack()).close()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config: pytest.Config, log: Any) -> Any:
    """Keep the cells of a case on one of xdist's workers: they share exports."""
    from everyshape.internals.xdist import KeepGroupsWhole

    return KeepGroupsWhole(config, log, _case_of) if config.getvalue("dist") == "load" else None


def _case_of(test_id: str) -> tuple[str, ...] | None:
    found = re.match(r"(.*\[(?:.*/)?[^-]*)-.*-torch([^-]+)-.*-opset", test_id)
    return found.groups() if found else None


def _is_xdist_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return ProjectFile.from_parent(parent, path=file_path) if file_path.name == PROJECT_FILE else None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("everyshape")
    if marker is None:
        return
    config, here = metafunc.config, metafunc.definition.path.parent
    try:
        suite = _suite(config, here, *marker.args, **marker.kwargs)
    except InputError as error:
        pytest.fail(f"everyshape: {error}", pytrace=False)
    params = [pytest.param((suite, error), id=f"{error.case_id}-broken") for error in suite.broken]
    for cell in suite.cells:
        target = cell.target
        name = f"{cell.problem.name}-{cell.variant}-torch{target.torch}-{target.exporter}-opset{target.opset}"
        params.append(pytest.param((suite, cell), id=f"{name}-{target.deployment}"))
    metafunc.parametrize("cell", params, indirect=True)


def _suite(config: pytest.Config, here: Path, cases: str | Path, record: str | Path) -> "Suite":
    from everyshape.conformance.suite import Suite
    from everyshape.options import OPTION_NAMES, Options

    option = _options(config)
    # A record belongs to its cases: other cases must never be compared with it, or prune it.
    own_record = option.cases / "_record" if option.cases else here / record
    folders = ((option.cases or here / cases).resolve(), (option.record or own_record).resolve())
    if folders not in config.stash[_SUITES]:
        given = {name: value for name, value in vars(option).items() if name in OPTION_NAMES}
        given.update(timeout=option.cell_timeout, diagnose=option.update_record)
        if _is_xdist_worker(config):
            given["jobs"] = 1
        names, options = split_commas(option.case), Options.read(given)
        suite = Suite(*folders, names, options, option.shard, not option.no_cache, _show)
        config.stash[_SUITES][folders] = config.stash[_CLEANUP].enter_context(suite)
    return config.stash[_SUITES][folders]


class CellTest:
    """One cell as a test: the value of the `cell` fixture."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._request = request
        self._suite: Suite = request.param[0]
        self._cell: Cell | InputError = request.param[1]

    def verify(self) -> None:
        """Pass, or xfail on a known finding, or fail on any change from the record."""
        from everyshape.report.terminal import detail
        from everyshape.results.record_match import RecordMatch, match_record

        __tracebackhide__ = True
        if isinstance(self._cell, InputError):
            pytest.fail(f"broken case: {self._cell}", pytrace=False)
        option, suite = _options(self._request.config), self._suite
        result = suite.result(self._cell, self._selected(), whole=not _is_xdist_worker(self._request.config))
        recorded = suite.record.get(result.key)
        match = match_record(result, recorded)
        folders = [_from_root(self._request.config, own) for own in (suite.cases_folder, suite.record_folder)]
        sent = [*folders, match.value, result.to_json()]
        self._request.node.user_properties.append((_PROPERTY, json.dumps(sent)))

        if result.status == "invalid" or (result.status == "inconclusive" and not option.update_record):
            pytest.fail(detail(result), pytrace=False)
        if not option.update_record:
            if recorded is not None and match.is_change:
                advice = f"the record has: {recorded.describe()}\nIf this is right, run again with --update-record."
                pytest.fail(f"{match.value}\n{detail(result)}\n{advice}", pytrace=False)
            if option.require_record and suite.lacks_comparison(result):
                pytest.fail(f"{match.value}, and --require-record is set\n{detail(result)}", pytrace=False)
        if result.status == "skip":
            pytest.skip(result.message or "")
        if result.is_finding:
            pytest.xfail(f"{'no record: ' if match is RecordMatch.NO_RECORD else ''}{result.describe()}")

    def _selected(self) -> Iterator["Cell"]:
        """The cells that `-k` and the like have left."""
        for item in self._request.session.items:
            param = getattr(getattr(item, "callspec", None), "params", {}).get("cell")
            if isinstance(param, tuple) and param[0] is self._suite and not isinstance(param[1], InputError):
                yield param[1]


def _from_root(config: pytest.Config, folder: Path) -> str:
    """An xdist worker on another machine may have its checkout elsewhere."""
    root = config.rootpath.resolve()
    return str(folder.relative_to(root) if folder.is_relative_to(root) else folder)


@pytest.fixture
def cell(request: pytest.FixtureRequest) -> CellTest:
    if not hasattr(request, "param"):
        pytest.fail("mark this test with @pytest.mark.everyshape(cases=..., record=...)", pytrace=False)
    return CellTest(request)


class _Summary:
    """The results of the run, gathered from test reports, which reach this process under xdist too."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results: dict[tuple[str, str], list[Result]] = collections.defaultdict(list)
        self._matches: collections.Counter[str] = collections.Counter()
        self._updates: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for name, value in report.user_properties if report.when == "call" else ():
            if name == _PROPERTY:
                from everyshape.results.result import Result

                cases, record, match, result = json.loads(str(value))
                self._results[cases, record].append(Result.from_json(result))
                self._matches[match] += 1

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for (cases, record), results in self._results.items() if _options(self._config).update_record else ():
            from everyshape.conformance.suite import write_record

            root = self._config.rootpath.resolve()
            try:
                write_record(root / cases, root / record, results)
                self._updates.append(f"updated the record in {root / record}")
            except InputError as error:
                self._updates.append(f"ERROR: could not finish updating the record: {error}")
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._results:
            return
        from everyshape.report.terminal import skip_reasons, table, totals

        results = [result for own in self._results.values() for result in own]
        terminalreporter.section("compatibility")
        matches = ", ".join(f"{count} {name}" for name, count in self._matches.items())
        lines = [
            table(results),
            "",
            *skip_reasons(results),
            totals(results),
            f"against the record: {matches}",
            *self._updates,
        ]
        terminalreporter.write_line("\n".join(lines))
