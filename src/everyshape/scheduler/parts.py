"""The verdict on a problem that makes several calls at once, as an operator of the atlas does.

One export of them all is the quick way to a pass. Any other result may be the doing of one call, and may hide the
faults of the rest, so then each call is tried alone and the worst gives the verdict. An encoder and its decoder are
only ever exported alone.
"""

import dataclasses
import re
from collections.abc import Callable, Sequence

from everyshape.engine.cell import Cell
from everyshape.exporters import DYNAMO, DYNAMO_AXES
from everyshape.graph_sources import Export
from everyshape.problem import OperatorCall
from everyshape.results.result import Calls, Caveat, FailedCall, Result

_WORST_FIRST = (
    "mismatch",
    "fail at run",
    "fail at load",
    "fail at export",
    "unsupported",
    "invalid",
    "inconclusive",
    "pass",
    "skip",
)
_OUTPUT = re.compile(r"output (\d+)")


def settle_parts(cell: Cell, together: Result, run: Callable[[Cell], Result]) -> tuple[Cell, Result]:
    """The cell of the call that gives the verdict, and its result with the other calls' outcomes."""
    parts = cell.problem.calls
    if together.status == "skip" or together.transient:
        return cell, together
    if len(parts) == 1:
        together = _unless_of_our_ranges(cell, together, run)
        return cell, dataclasses.replace(together, calls=_calls(parts, [together], 0))
    if cell.problem.is_first_call:
        cells = [cell, *(dataclasses.replace(cell, problem=part.problem()) for part in parts[1:])]
        return _worst(parts, cells, [together, *map(run, cells[1:])])
    if together.status == "pass":
        caveats = [_with_its_call(caveat, parts) for caveat in together.caveats]
        return cell, dataclasses.replace(
            together, calls=Calls(tried=len(parts)), caveats=caveats, graph_dims=None
        )
    cells = [dataclasses.replace(cell, problem=part.problem()) for part in parts]
    if together.unsupported and len({part.kind for part in parts}) == 1:
        return cell, dataclasses.replace(together, calls=Calls(tried=len(parts)), example=None)
    results: list[Result] = []
    lacking: dict[int, Result] = {}
    for part, own in zip(parts, cells, strict=True):
        results.append(lacking.get(part.kind) or _unless_of_our_ranges(own, run(own), run))
        if results[-1].unsupported:
            lacking[part.kind] = results[-1]
    return _worst(parts, cells, results)


def _worst(
    parts: Sequence[OperatorCall], cells: Sequence[Cell], results: Sequence[Result]
) -> tuple[Cell, Result]:
    worst = min(range(len(parts)), key=lambda number: _rank(results[number]))
    return cells[worst], dataclasses.replace(results[worst], calls=_calls(parts, results, worst))


def _unless_of_our_ranges(cell: Cell, result: Result, run: Callable[[Cell], Result]) -> Result:
    """Where only the ranges that we declared make an export fail, the pass of the same call with names alone."""
    if result.stage != "export" or result.unsupported or result.transient or result.exporter != DYNAMO.name:
        return result
    again = run(dataclasses.replace(cell, graph_source=Export(DYNAMO_AXES.name, cell.graph_source.opset)))
    if again.status != "pass":
        return result
    note = "its dims were declared without ranges, since the export refuses those of the atlas"
    return dataclasses.replace(again, exporter=result.exporter, notes=[*again.notes, note])


def _rank(result: Result) -> tuple[bool, int, bool, int]:
    """A fault that depends on the shape comes before one at every shape, which any test would show."""
    shapes = result.shapes or {}
    everywhere = shapes.get("failed") == shapes.get("run")
    return not result.transient, _WORST_FIRST.index(result.outcome), everywhere, -len(result.caveats)


def _calls(parts: Sequence[OperatorCall], results: Sequence[Result], shown: int) -> Calls:
    calls = Calls(tried=len(parts), passed=sum(result.status == "pass" for result in results))
    if results[shown].status != "pass":
        calls["shown"] = parts[shown].label
    others = [
        FailedCall(call=part.label, verdict=result.outcome)
        for number, (part, result) in enumerate(zip(parts, results, strict=True))
        if number != shown
        and result.status != "pass"
        and not (result.unsupported and results[shown].unsupported)
    ]
    if others:
        calls["others"] = others
    return calls


def _with_its_call(caveat: Caveat, parts: Sequence[OperatorCall]) -> Caveat:
    output = _OUTPUT.match(caveat["message"])
    return (
        {**caveat, "message": f"{caveat['message']}, in {parts[int(output[1])].label}"} if output else caveat
    )
