"""The verdict on a problem that makes several calls at once, as an operator of the atlas does.

One export of them all is the quick way to a pass. Any other result may be the doing of one call, and may hide the
faults of the rest, so then each call is tried alone and the worst gives the verdict.
"""

import dataclasses
import re
from collections.abc import Callable, Sequence

from everyshape.engine.cell import Cell
from everyshape.exporters import DYNAMO, DYNAMO_AXES
from everyshape.graph_sources import Export
from everyshape.problem import OperatorCall
from everyshape.results.result import Calls, Caveat, FailedCall, Result
from everyshape.spec.signature import Signature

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
        cell, together = _within_the_exporters_ranges(cell, together, run)
        return cell, dataclasses.replace(together, calls=_calls(parts, [together], 0))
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
    for number, part in enumerate(parts):
        result = lacking.get(part.kind) or run(cells[number])
        cells[number], result = _within_the_exporters_ranges(cells[number], result, run)
        results.append(result)
        if result.unsupported:
            lacking[part.kind] = result
    worst = min(range(len(parts)), key=lambda number: _rank(results[number]))
    return cells[worst], dataclasses.replace(results[worst], calls=_calls(parts, results, worst))


def _within_the_exporters_ranges(
    cell: Cell, result: Result, run: Callable[[Cell], Result]
) -> tuple[Cell, Result]:
    """Where only the ranges that we declared make the export fail, the same call with one of its dims fixed."""
    if result.stage != "export" or result.unsupported or result.transient or result.exporter != DYNAMO.name:
        return cell, result
    with_names_alone = dataclasses.replace(
        cell, graph_source=Export(DYNAMO_AXES.name, cell.graph_source.opset)
    )
    if run(with_names_alone).stage == "export":
        return cell, result
    inputs = cell.problem.inputs
    declared = inputs.signature.to_json()
    for dim, size in inputs.signature.example.items():
        signature = Signature(**{**declared, "dims": {**declared["dims"], dim: size}})
        fewer = dataclasses.replace(
            cell,
            problem=cell.problem.but(inputs=dataclasses.replace(inputs, signature=signature)),
            notes=(
                *cell.notes,
                f"{dim} is fixed at {size}, since the export refuses the range declared for it",
            ),
        )
        if signature.domain.dynamic and (again := run(fewer)).stage != "export":
            return fewer, again
    return cell, result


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
