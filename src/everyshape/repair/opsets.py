"""The opset of a repair. No remedy helps a graph whose opset the runtime refuses, so that is settled first."""

import re

from everyshape.engine.cell_search import CellRun
from everyshape.repair.attempts import Attempts, OutOfTime
from everyshape.repair.plan import LOWER_IR, Plan
from everyshape.results.result import Result

# dynamo's lowest, below which it has to convert the graph.
_MODEST_OPSET = 18
_NEWEST_KNOWN = re.compile(r"domain ai\.onnx is till opset (\d+)")


class OpsetRefused(Exception):
    """The runtime does not load the opset that was asked for, or any that was tried."""


def loadable_opset(run: CellRun, exporter: str, asked: int | None, until: float) -> int | None:
    """The opset that was `asked` for, else None for the graph's own, else a lower one. Raises OpsetRefused."""
    assert run.graph is not None
    opset, tried = asked, asked or run.graph.opset
    while tried and _is_refused(run.result):
        try:
            with Attempts(run, run.graph.before_tools, opset, until) as attempts:
                result = attempts(Plan(exporter, frozenset(), frozenset({LOWER_IR}))).result
        except OutOfTime:
            break
        if not _is_refused(result):
            break
        newest = _NEWEST_KNOWN.search(result.message or "")
        opset = min(int(newest[1]), _MODEST_OPSET) if newest else _MODEST_OPSET
        if asked or opset >= tried:
            lower = min(opset, tried - 1)
            raise OpsetRefused(
                f"{run.cell.runtime.name} does not load opset {tried}: give --opset {lower} or lower"
            )
        tried = opset
    return opset


def _is_refused(result: Result) -> bool:
    return result.is_too_new or (result.stage == "load" and bool(_NEWEST_KNOWN.search(result.message or "")))
