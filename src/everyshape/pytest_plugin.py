"""One pytest test per cell, held to a record. Enable it with `-p everyshape.pytest_plugin`.

    @pytest.mark.everyshape(cases="cases", record="record")
    def test_cell(cell):
        cell.verify()

Both folders are relative to the test's file.
"""

import collections
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from everyshape.spec.errors import InputError
from everyshape.spec.quantities import seconds, split_commas, whole_number

if TYPE_CHECKING:
    from everyshape.api.suite import Suite
    from everyshape.engine.cell import Cell
    from everyshape.results.result import Result

_PROPERTY = "everyshape"
_SUITES = pytest.StashKey["dict[tuple[Path, Path], Suite]"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("everyshape", "dynamic-shape conformance")
    for name, meaning in {
        "case": "an id, a family or a file",
        "torch": "a pinned torch version",
        "python": "an interpreter that has torch",
        "exporter": "torchscript, dynamo or dynamo-axes",
        "opset": "an ONNX opset",
        "runtime": "ort-cpu, ort-cuda, onnx-tf, ...",
    }.items():
        group.addoption(f"--{name}", action="append", default=[], help=f"{meaning}; repeatable")
    group.addoption("--matrix", action="store_true", help="the full matrix; the options above then filter it")
    group.addoption("--shard", metavar="I/N", help="the I-th of N parts of the cases")
    group.addoption("--cases", type=Path, metavar="DIR", help="another folder of cases")
    group.addoption("--record", type=Path, metavar="DIR", help="another record folder")
    group.addoption("--update-record", action="store_true", help="write the results into the record")
    group.addoption(
        "--require-record", action="store_true", help="fail a cell that has nothing to compare with"
    )
    group.addoption("--shapes", type=int, default=600, help="shapes per cell")
    group.addoption("--seed", type=int, default=0, help="the seed of the search")
    group.addoption("--jobs", type=int, help="cells at once, without xdist (default: one per core, up to 8)")
    group.addoption("--cell-timeout", default="300", metavar="SECONDS", help="limit per export or shape")
    group.addoption("--no-cache", action="store_true", help="neither read nor write cached results")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "everyshape(cases, record): give the `cell` fixture every cell of these cases"
    )
    config.stash[_SUITES] = {}
    if not _is_xdist_worker(config):
        config.pluginmanager.register(_Summary(config))


def pytest_unconfigure(config: pytest.Config) -> None:
    for suite in config.stash.get(_SUITES, {}).values():
        suite.close()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config: pytest.Config, log: Any) -> Any:
    """xdist's usual scheduler, except that it never parts the cells of a case: they share exports."""
    from xdist.scheduler import LoadScheduling  # type: ignore[import-untyped]

    class KeepCasesWhole(LoadScheduling):  # type: ignore[misc]
        def _send_tests(self, node: Any, num: int) -> None:
            last = _case_of(self.collection[self.pending[num - 1]]) if 0 < num < len(self.pending) else None
            while last and num < len(self.pending) and _case_of(self.collection[self.pending[num]]) == last:
                num += 1
            super()._send_tests(node, num)

    return KeepCasesWhole(config, log) if config.getvalue("dist") == "load" else None


def _case_of(test_id: str) -> tuple[str, ...] | None:
    found = re.match(r"(.*\[(?:.*/)?[^-]*)-.*-torch([^-]+)-.*-opset", test_id)
    return found.groups() if found else None


def _is_xdist_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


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
        name = f"{cell.subject.id}-{cell.variant}-torch{target.torch}-{target.exporter}-opset{target.opset}"
        params.append(pytest.param((suite, cell), id=f"{name}-{target.runtime}"))
    metafunc.parametrize("cell", params, indirect=True)


def _suite(config: pytest.Config, here: Path, cases: str | Path, record: str | Path) -> "Suite":
    from everyshape.api.suite import Suite
    from everyshape.api.targets import Choice
    from everyshape.engine.cell import Settings

    option = config.option
    # A record belongs to its cases: other cases must never be compared with it, or prune it.
    own_record = option.cases / "_record" if option.cases else here / record
    folders = ((option.cases or here / cases).resolve(), (option.record or own_record).resolve())
    if folders not in config.stash[_SUITES]:
        opsets = [whole_number(text, "an opset") for text in split_commas(option.opset)]
        exporters, runtimes = split_commas(option.exporter), split_commas(option.runtime)
        choice = Choice(split_commas(option.torch), option.python, exporters, opsets, runtimes, option.matrix)
        diagnose = 120 if option.update_record else 0
        settings = Settings(option.shapes, option.seed, seconds(option.cell_timeout), diagnose=diagnose)
        config.stash[_SUITES][folders] = Suite(
            *folders,
            split_commas(option.case),
            choice,
            option.shard,
            settings,
            1 if _is_xdist_worker(config) else option.jobs,
            not option.no_cache,
        )
    return config.stash[_SUITES][folders]


class CellTest:
    """The `cell` fixture."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._request = request
        self._suite: Suite = request.param[0]
        self._cell: Cell | InputError = request.param[1]

    def verify(self) -> None:
        """Pass, or xfail on a known finding, or fail on any change from the record."""
        from everyshape.report.terminal import detail
        from everyshape.results.standing import Standing, standing

        __tracebackhide__ = True
        if isinstance(self._cell, InputError):
            pytest.fail(f"broken case: {self._cell}", pytrace=False)
        option, suite = self._request.config.option, self._suite
        result = suite.result(self._cell, self._selected(), whole=not _is_xdist_worker(self._request.config))
        recorded = suite.record.get(result.key)
        stands = standing(result, recorded)
        sent = [str(suite.cases_folder), str(suite.record_folder), stands.value, result.to_json()]
        self._request.node.user_properties.append((_PROPERTY, json.dumps(sent)))

        if result.status == "invalid":
            pytest.fail(detail(result), pytrace=False)
        if not option.update_record:
            if recorded is not None and stands.is_change:
                advice = f"the record has: {recorded.describe()}\nIf this is right, run again with --update-record."
                pytest.fail(f"{stands.value}\n{detail(result)}\n{advice}", pytrace=False)
            if option.require_record and suite.lacks_comparison(result):
                pytest.fail(f"{stands.value}, and --require-record is set\n{detail(result)}", pytrace=False)
        if result.status == "skip":
            pytest.skip(result.message or "")
        if result.is_finding:
            pytest.xfail(f"{'no record: ' if stands is Standing.NO_RECORD else ''}{result.describe()}")

    def _selected(self) -> Iterator["Cell"]:
        """The cells that `-k` and the like have left."""
        for item in self._request.session.items:
            param = getattr(getattr(item, "callspec", None), "params", {}).get("cell")
            if isinstance(param, tuple) and param[0] is self._suite and not isinstance(param[1], InputError):
                yield param[1]


@pytest.fixture
def cell(request: pytest.FixtureRequest) -> CellTest:
    if not hasattr(request, "param"):
        pytest.fail("mark this test with @pytest.mark.everyshape(cases=..., record=...)", pytrace=False)
    return CellTest(request)


class _Summary:
    """Gathers results from test reports, which reach this process under xdist too."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results: dict[tuple[str, str], list[Result]] = collections.defaultdict(list)
        self._standings: collections.Counter[str] = collections.Counter()
        self._updates: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for name, value in report.user_properties if report.when == "call" else ():
            if name == _PROPERTY:
                from everyshape.results.result import Result

                cases, record, stands, result = json.loads(str(value))
                self._results[cases, record].append(Result.from_json(result))
                self._standings[stands] += 1

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for (cases, record), results in self._results.items() if self._config.option.update_record else ():
            from everyshape.api.suite import write_record

            try:
                write_record(Path(cases), Path(record), results)
                self._updates.append(f"updated the record in {record}")
            except (InputError, OSError) as error:
                self._updates.append(f"ERROR: could not finish updating the record: {error}")
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._results:
            return
        from everyshape.report.terminal import skip_reasons, table, totals

        results = [result for own in self._results.values() for result in own]
        terminalreporter.section("compatibility")
        standings = ", ".join(f"{count} {name}" for name, count in self._standings.items())
        lines = [
            table(results),
            "",
            *skip_reasons(results),
            totals(results),
            f"against the record: {standings}",
            *self._updates,
        ]
        terminalreporter.write_line("\n".join(lines))
