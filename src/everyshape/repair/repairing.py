"""Repair one finding."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from everyshape.engine.graphs.exports import RepairedGraph
from everyshape.events import Repairing
from everyshape.repair.attempts import Attempt, Attempts, OutOfTime
from everyshape.repair.beyond import guard_for_the_ranges, refuses_beyond
from everyshape.repair.cost import measure
from everyshape.repair.opsets import OpsetRefused, loadable_opset
from everyshape.repair.plan import Plan
from everyshape.repair.rewriting import Rewriter, simplified
from everyshape.repair.splitting import Splitter
from everyshape.repair.verifying import fresh_workspace, refuses_outside, verification
from everyshape.results.result import Repair
from everyshape.run.searching import CellRun

DEFAULT_SECONDS = 900.0
# Of the time, the share after which only a guard is still tried.
_SHARE_FOR_REMEDIES = 0.75
_MOST_VERIFICATIONS = 6
# For the layer that a finding is blamed on, the remedies that need one export, the likeliest first. A model may have a
# second fault, so a loop is looked for in the end whatever the first one is.
_OF_OPERATORS = (
    Rewriter.all_at_once,
    Rewriter.one_kind_at_a_time,
    Rewriter.other_shapes,
    Rewriter.control_flow,
)
REMEDIES: Mapping[str, Sequence[Callable[[Rewriter], Iterator[Attempt]]]] = {
    "capture": (
        Rewriter.all_at_once,
        Rewriter.control_flow,
        Rewriter.other_shapes,
        Rewriter.one_kind_at_a_time,
    ),
    "graph-optimizer": (Rewriter.unoptimised, *_OF_OPERATORS),
    **dict.fromkeys(
        ("translation", "runtime", "runtime-optimizer", "file", "names", "later-step"), _OF_OPERATORS
    ),
    "unknown": (
        Rewriter.all_at_once,
        Rewriter.one_kind_at_a_time,
        Rewriter.control_flow,
        Rewriter.unoptimised,
        Rewriter.other_shapes,
    ),
}

logger = logging.getLogger(__name__)


def repair(
    run: CellRun,
    exporters: Sequence[str],
    opset: int | None,
    seconds: float,
    keep: Callable[[CellRun], object],
) -> Repair:
    """Try remedies for a finding under these exporters, its own first, at an `opset` or else at one that loads.

    `keep` gets the run of the graph that was verified, while its file is there.
    """
    assert run.graph is not None
    started = time.monotonic()
    try:
        opset = loadable_opset(run, opset)
    except OpsetRefused as refusal:
        return Repair(status="none", remedies=[], reason=str(refusal))
    with Attempts(run, run.graph.before_tools, opset, started + _SHARE_FOR_REMEDIES * seconds) as attempts:
        verifier = _Verifier(run, attempts, keep)
        exporters = sorted(exporters, key=lambda exporter: exporter != attempts.original.exporter)
        is_late = False
        for candidates in (_remedies(attempts, exporters), _guards(attempts, exporters)):
            with contextlib.suppress(OutOfTime):
                for attempt in (attempt for attempt in candidates if attempt.passed):
                    if verified := verifier.verify(attempt):
                        return {**verified, "out_of_time": is_late}
            is_late |= time.monotonic() > attempts.until
            attempts.until = started + seconds
        return Repair(status="none", remedies=[], reason=_why_none(attempts, is_late), out_of_time=is_late)


def _remedies(attempts: Attempts, exporters: Sequence[str]) -> Iterator[Attempt]:
    # The exporter of a user's own graph is kept for as long as it may be made to work.
    if not attempts.original.is_users:
        yield from (attempts(Plan(exporter)) for exporter in exporters[1:])
    blame = attempts.finding.blame
    for exporter in exporters:
        rewriter = Rewriter(attempts, exporter)
        for remedy in REMEDIES.get(blame["layer"] if blame else "unknown", REMEDIES["unknown"]):
            yield from remedy(rewriter)
        if not _depends_on_values(attempts):
            yield from Splitter(attempts, exporter).by_branches()


def _guards(attempts: Attempts, exporters: Sequence[str]) -> Iterator[Attempt]:
    tried = [exporter for exporter in exporters if any(plan.exporter == exporter for plan in attempts.made)]
    splitters = [Splitter(attempts, exporter) for exporter in tried if not _depends_on_values(attempts)]
    for splitter in sorted(splitters, key=lambda splitter: -splitter.best.score):
        yield from splitter.guarded()


def _best(attempts: Attempts) -> Attempt | None:
    unguarded = (attempt for attempt in attempts.made.values() if not (attempt.plan.guard or attempt.passed))
    return max(unguarded, key=lambda attempt: attempt.score, default=None)


def _depends_on_values(attempts: Attempts) -> bool:
    best = _best(attempts)
    if best and best.passing and not best.is_mixed and best.result.status == "mismatch":
        # The search for a condition tries shapes again with other values.
        with contextlib.suppress(OutOfTime):
            best = attempts(best.plan, with_condition=True)
    return bool(best and (best.is_mixed or best.result.values))


def _why_none(attempts: Attempts, is_late: bool) -> str:
    best, tried = _best(attempts), len({attempt.plan for attempt in attempts.made.values()})
    if best is None or is_late:
        return "the time ran out before any graph was verified: raise --budget"
    if _depends_on_values(attempts):
        values = f" ({best.result.values})" if best.result.values else ""
        return (
            f"the fault depends on the inputs' values{values}, so no guard on their sizes can tell where the "
            f"graph is right, and none of {tried} exports was. The model itself must change"
        )
    return f"none of {tried} exports is right in any region that a guard can tell. The best: {best.result.describe()}"


class _Verifier:
    """The last word on an attempt that has passed its quick search."""

    def __init__(self, run: CellRun, attempts: Attempts, keep: Callable[[CellRun], object]) -> None:
        self._run, self._attempts, self._keep = run, attempts, keep
        self._refuted: set[Plan] = set()

    def verify(self, attempt: Attempt) -> Repair | None:
        """The repair by the smallest plan within this one that passes, if any does."""
        if attempt.plan in self._refuted:
            return None
        passed = [attempt]
        with contextlib.suppress(OutOfTime):
            # A plan that pins some dims was chosen as the smallest that works.
            is_pinned = attempt.plan.regions and attempt.plan.guard
            for smaller in () if is_pinned else simplified(self._attempts, attempt):
                passed.append(smaller)
        for plan in dict.fromkeys([passed[-1].plan, attempt.plan]):
            if plan not in self._refuted and len(self._refuted) < _MOST_VERIFICATIONS:
                if verified := self._search_afresh(plan):
                    return verified
                self._refuted.add(plan)
                self._attempts.try_again(plan)
        return None

    def _search_afresh(self, plan: Plan, is_bounded: bool = False) -> Repair | None:
        attempts, is_partial = self._attempts, self._attempts.is_partial(plan)
        domain = attempts.domain(*([plan.guard] if plan.guard else []), is_near=True)
        workspace = fresh_workspace(attempts.graph, domain, len(self._refuted) + 1)
        workspace.emit(Repairing(str(self._run.cell.key), f"verifying at seed {workspace.options.seed}"))
        # A search that has begun is finished, since half of one verifies nothing.
        with attempts.run(plan, workspace) as run:
            graph, result = run.graph and run.graph.before_tools, run.result
            logger.info("that search: %s", result.describe())
            attempts.learn(result)
            if result.status != "pass" or not isinstance(graph, RepairedGraph) or not graph.artifact:
                return None
            if is_partial and not refuses_outside(run, attempts.domain(f"not ({plan.guard})")):
                return None
            if not is_bounded and (guard := guard_for_the_ranges(run, plan.guard)):
                return self._search_afresh(dataclasses.replace(plan, guard=guard), is_bounded=True)
            if is_bounded and not refuses_beyond(run, str(plan.guard)):
                return None
            # Casts come last, so that the wider limits of a narrow dtype excuse no fault of the repair's.
            if not plan.stands_in and attempts.original.has_other_interface(graph.artifact):
                constants = attempts.original.added_constants(graph)
                return self._search_afresh(
                    dataclasses.replace(plan, stands_in=True, constants=constants), is_bounded
                )
            self._keep(run)
            words = plan.in_words(graph.changes, self._run.cell.problem.path)
            return Repair(
                status="guarded" if is_partial else "repaired",
                remedies=[
                    *([*attempts.original.in_words(plan), *words] or ["exported the model again"]),
                    *attempts.original.added_inputs(graph.artifact),
                    *(f"then ran {tool.name}" for tool in run.cell.after),
                ],
                guard=plan.guard,
                lines=graph.lines,
                verified=verification(run),
                cost=measure(self._run, run),
            )
