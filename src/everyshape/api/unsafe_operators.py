"""The operators in a user's model that the record shows to be unsafe on the same target."""

import ast
import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from everyshape.engine.references.base import ReferenceLost
from everyshape.exporters import EXPORTERS
from everyshape.protocol.errors import WorkerLost
from everyshape.protocol.reference import modes_in
from everyshape.results.record import Record
from everyshape.results.result import Key, Target
from everyshape.run.searching import CellRun
from everyshape.sources.shipped import REPORTS
from everyshape.spec.case import ORIGINAL

# More would make the note longer than the report.
_MOST_NAMED = 8


def note_unsafe_operators(run: CellRun) -> None:
    """Add a note to the run's result, where there are any."""
    if run.graph is None or run.graph.failure or run.result.status == "invalid":
        return
    # A user's own file has no exporter in its target, though the graph tells which made it.
    target = run.result.target._replace(exporter=run.result.exporter or run.graph.exporter.name)
    usual = EXPORTERS[target.exporter].usual_opset(target.torch) if target.exporter in EXPORTERS else None
    targets, record, named = [target, target._replace(opset=usual)], Record(REPORTS), list[str]()
    with contextlib.suppress(WorkerLost, ReferenceLost):
        if any(map(record.cases_on, targets)):
            named += _unsafe(targets, run.graph.answers.reference.functions(run.graph.example.inputs), record)
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"and {len(named) - _MOST_NAMED} more"]
    if named:
        note = f"the atlas has other calls of its operators that go wrong on this target: {', '.join(named)}"
        run.finished = dataclasses.replace(run.result, notes=[*run.result.notes, note])


def _unsafe(targets: Sequence[Target], called: Mapping[str, Sequence[str]], record: Record) -> Iterator[str]:
    """`called` has the functions that the model calls, each with its modes. The first target is ours."""
    for case_id in sorted({case for target in targets for case in record.cases_on(target)}):
        family, _, name = case_id.partition("/")
        modes = called.get(name, called.get(name.rsplit(".", 1)[0]))
        if family != "op" or modes is None:
            continue
        known = next(filter(None, (record.get(Key(case_id, ORIGINAL, target)) for target in targets)), None)
        # An export that fails does so for the user too, so only faults that show at run time are worth a note.
        is_late = known and known.verdict in ("mismatch", "fail at run")
        if known and known.calls and is_late and _modes_of(known.calls.get("shown", "")) <= set(modes):
            at_other_opset = "" if known.opset == targets[0].opset else f", at opset {known.opset}"
            yield f"{case_id} ({known.verdict}{at_other_opset})"


def _modes_of(call: str) -> set[str]:
    nodes = list(ast.walk(ast.parse(call.partition(" on ")[0])))
    keywords = {node.arg: node.value for node in nodes if isinstance(node, ast.keyword) and node.arg}
    constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
    return modes_in(constants, {name: ast.unparse(node) for name, node in keywords.items()})
