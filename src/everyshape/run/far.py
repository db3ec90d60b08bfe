"""Search beyond the near sizes: both sides of each edge, and then the ladder. What cannot be run is a gap."""

import collections
import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from everyshape.engine.answers import Answers
from everyshape.engine.binding import Binding
from everyshape.engine.graphs.base import Graph
from everyshape.engine.sizing import RunCost, Sizing
from everyshape.engine.watcher import watching_branches
from everyshape.events import Planning
from everyshape.evidence import Gap, Missing
from everyshape.options import DEFAULT_SHAPES, Options
from everyshape.plan.edges import Edge, EdgeFinder, EdgeKind, Edges, symbolic_start
from everyshape.plan.ladder import Ladder, Rung
from everyshape.problem import Bound, InputSpec
from everyshape.protocol.dry_run import SizeTest
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.graph import SHORTEST_TABLE
from everyshape.protocol.place import Place
from everyshape.search.cost import WorkEstimate
from everyshape.search.lines import Line, Point
from everyshape.search.probe import Probe
from everyshape.search.recipes import Values
from everyshape.search.trials import RUNS_IN_A_RERUN, Outcome, Stopped, Trials
from everyshape.sources.user_code import short_name
from everyshape.spec.domain import Domain, format_sizes
from everyshape.wording import TABLE_ENDS

# In multiplications. An edge that goes unrun leaves no verdict, so one run may take two minutes, and all of them four.
_WORK_FOR_AN_EDGE, _WORK_FOR_EDGES = 2.5e12, 5e12
# For a run that could only add to the picture: the example's side of an edge, or an edge that a right graph has too.
_WORK_FOR_AN_EXTRA = 1e11
# For finding where a limit lies that only a real run has shown.
_WORK_FOR_A_LIMIT = 3e11
# The rate of reruns is taken over no fewer answers than this.
_FEWEST_ANSWERS = 32
# However many there are, the ladder keeps one part in so many of its budget.
_MOST_TIMES = 6
# Rounding errors grow with a size, so after so many rungs that could not be judged, the higher ones only cost more.
_MOST_UNJUDGED = 2
# With `--shapes`, far sizes get one in so many.
_SHARE_OF_SHAPES = 3


def look_ahead(answers: Answers) -> None:
    """Begin the dry runs that a `FarSearch` will ask for first, where a core and the memory can be spared."""
    workspace, spec = answers.reference.workspace, answers.spec
    if answers.dry_runs and spec.beyond and _most_shapes(spec, workspace.options) and not answers.is_huge:
        answers.dry_runs.look_ahead(symbolic_start(answers.signature.example, spec.whole_domain()))


def _most_shapes(spec: InputSpec, options: Options) -> int:
    return spec.most_shapes(options) // _SHARE_OF_SHAPES if options.shapes else DEFAULT_SHAPES


class FarSearch(contextlib.AbstractContextManager["FarSearch"]):
    """The far sizes of one graph. Making one finds its edges and lays out its ladder, which takes dry runs alone.

    Those of a large model take as long as its near search, so only its symbolic run comes first, and the rest waits
    for `climb`. `bounds` has each dim that is known to end, and grows as real runs confirm the model's limits.
    """

    def __init__(self, graph: Graph, binding: Binding, served: Values = ()) -> None:
        self._served = served
        self._graph, self._options, spec = graph, graph.workspace.options, graph.answers.spec
        self._signature, self.domain = graph.signature, spec.whole_domain(graph.signature)
        self.estimate = WorkEstimate(graph.signature, spec.known_work)
        self.edges, self.bounds = Edges(), dict(spec.bounds)
        self.most = _most_shapes(spec, self._options)
        self._rungs: list[Rung] = []
        self._costs: dict[Probe, RunCost] = {}
        self._refused: set[str] = set()
        self._table_ends: set[Probe] = set()
        self._is_alone = graph.answers.reference.checked_graph is not None
        self._tables = graph.artifact.table_lengths if graph.artifact else frozenset()
        self._likely = {size + step for size in self._tables for step in (0, 1)}
        self._sizing = Sizing(graph, binding, self.estimate)
        # It is kept until it has scanned.
        self._finder: EdgeFinder | None = None
        if spec.beyond and self.most and graph.example.outputs:
            self._begin_dry_runs()
            self._finder = EdgeFinder(
                self._sizing, self._signature, self.domain, self._likely, self._other_tests
            )
            self._finder.follow_tests()
            self.edges = self._finder.edges
            if graph.answers.is_huge or not self._finder.is_large:
                self._plan()

    def __exit__(self, *exception: object) -> None:
        self._sizing.__exit__()

    @property
    def planned(self) -> int:
        """About how many shapes it will try, as far as that is known."""
        if self._finder and self._options.shapes:
            return self.most
        return min(self.most, 2 * len(self._far_edges()) + len(self._rungs))

    def near_points(self) -> list[Point] | None:
        """Both sides of the edges that lie among the near sizes. None where the model's tests were not read."""
        if not self.edges.has_tests:
            return None
        near = [edge for edge in self.edges.found if edge.after in self._signature.domain]
        return [point for edge in near for point in (edge.after, edge.before)]

    def try_edges(self, trials: Trials) -> None:
        """The cheapest first. Raises Stopped."""
        left = _WORK_FOR_EDGES
        for point in self.edges.coincidences:
            self._try(trials, point, _WORK_FOR_AN_EXTRA)
        for edge in sorted(self._far_edges(), key=lambda edge: self._cost(edge.after).work):
            if edge.kind is EdgeKind.LIMIT:
                self._confirm_limit(trials, edge)
                continue
            if self._is_alone and self._probe(edge.after) in self._table_ends:
                self.bounds[edge.line.lead] = Bound(edge.before[edge.line.lead], TABLE_ENDS)
                continue
            is_wrong = any(outcome.kind == "mismatch" for outcome in trials.outcomes.values())
            most = _WORK_FOR_AN_EDGE if _must_run(edge) and not is_wrong else _WORK_FOR_AN_EXTRA
            if self._is_within_bounds(edge.after) and (
                outcome := self._try(trials, edge.after, min(most, left))
            ):
                left -= self._cost(edge.after).work
                self._try(trials, edge.before, most if outcome.failed else _WORK_FOR_AN_EXTRA)
                self._excuse_a_table_end(trials, edge.line, edge.before, edge.after)

    def climb(self, trials: Trials) -> None:
        """Up to the first rung that fails. A line ends where the model or the machine does. Raises Stopped."""
        if self._finder:
            self._begin_dry_runs()
            self._plan()
            self.try_edges(trials)
        if self._graph.cell.is_quick or any(
            each.failed and probe.sizes not in self._signature.domain
            for probe, each in trials.outcomes.items()
        ):
            return
        ended, unjudged = set[tuple[str, bool]](), collections.Counter[tuple[str, bool]]()
        for line, point, _ in self._rungs:
            name = line.lead, bool(line.follow)
            outcome = (
                None
                if name in ended or not self._is_within_bounds(point)
                else self._try(trials, point, math.inf)
            )
            if outcome is None or outcome.kind == "pass":
                continue
            unjudged[name] += outcome.kind == "untried"
            if outcome.kind == "untried" and (outcome.is_too_large or unjudged[name] == _MOST_UNJUDGED):
                ended.add(name)
            elif not line.follow and (
                outcome.kind == "rejected" or (self._is_alone and outcome.kind == "error")
            ):
                self._find_limit(trials, line, point)
            if trials(self._probe(point)).failed:
                return

    def crossed(self, trials: Trials) -> list[Edge]:
        """The far edges of the model's path beyond which the graph agrees, in ascending order."""
        outcomes = ((edge, trials.outcomes.get(self._probe(edge.after))) for edge in self._far_edges())
        passed = [
            edge
            for edge, outcome in outcomes
            if edge.kind is EdgeKind.PATH and outcome and outcome.kind == "pass"
        ]
        return sorted(passed, key=lambda edge: edge.after[edge.line.lead])

    def gaps(self, trials: Trials) -> Iterator[Gap]:
        """For a search that found nothing."""
        for edge in filter(_must_run, self._far_edges()):
            outcome, probe = trials.outcomes.get(self._probe(edge.after)), self._probe(edge.after)
            sizes = [outcome for tried, outcome in trials.outcomes.items() if tried.shape == probe.shape]
            if any(each.kind in ("pass", "rejected") for each in sizes) or not self._is_within_bounds(
                edge.after
            ):
                continue
            lead, what = edge.line.lead, edge.what or f"{self._graph.example.name} takes another path"
            if edge.place.file:
                what += f" ({short_name(edge.place.file, self._graph.cell.problem.path)}:{edge.place.line})"
            yield Gap(
                Missing.EDGE,
                f"at {format_sizes(edge.after)} {what}, and {self._why_not_run(edge.after, outcome, trials)}. If "
                f"no such size is served, say so with --dim {lead}={self.domain.lowest[lead]}..{edge.before[lead]}",
            )

    def _begin_dry_runs(self) -> None:
        self._graph.workspace.emit(Planning(str(self._graph.cell.key)))
        if self._graph.answers.is_huge:
            self._graph.answers.reference.release()

    def _plan(self) -> None:
        """Find the other edges, and lay out the ladder. The workers of the dry runs then make room for real ones."""
        assert self._finder is not None
        options, sizing = self._options, self._sizing
        with sizing:
            self._finder.scan()
            self._finder, ranges = None, dict(self.domain.ranges)
            for edge in self._far_edges():
                for point in (edge.before, edge.after):
                    self._cost(point)
                if self._surely_ends_at(edge):
                    ranges[edge.line.lead] = ranges[edge.line.lead][0], edge.before[edge.line.lead]
            spec = self._graph.answers.spec
            usual = spec.affordable_shapes or DEFAULT_SHAPES
            share = min(1, (options.shapes or DEFAULT_SHAPES) / usual) * spec.share_of_shapes
            share /= self._times_for_reruns()
            within = Domain(ranges, self.domain.conditions)
            self._rungs = Ladder(sizing, self._signature, within, options.memory, share).rungs(self.most)
        self._costs = {self._probe(rung.point): RunCost(rung.work, 0) for rung in self._rungs} | self._costs

    def _times_for_reruns(self) -> float:
        """How many times as long a rung will take, where most inputs so far have needed reruns."""
        answers = self._graph.answers
        rate = answers.rerun_count / max(answers.answer_count, _FEWEST_ANSWERS)
        return min(max(1, RUNS_IN_A_RERUN * rate), _MOST_TIMES) if answers.is_costly else 1

    def _surely_ends_at(self, edge: Edge) -> bool:
        """Whether dry runs leave no doubt that a dim ends there: at a table's end, or where the model says so."""
        lead, model = edge.line.lead, self._sizing.model(edge.after)
        is_table = self._sizing.graph(edge.after).ends_a_table and edge.before[lead] >= SHORTEST_TABLE
        if is_table:
            self._table_ends.add(self._probe(edge.after))
        if edge.kind is not EdgeKind.LIMIT:
            return is_table and self._is_alone
        if model.is_refusal or model.ends_a_table:
            self._refused.add(lead)
        return lead in self._refused or is_table or edge.before[lead] in self._tables

    def _other_tests(self, has_symbolic_run: bool) -> Sequence[SizeTest]:
        """Where there is no symbolic run, the tests that a traced run shows."""
        graph, conditions = self._graph, list[str]()
        if not has_symbolic_run and graph.cell.problem.has_torch_model:
            with contextlib.suppress(LibraryError, WorkerLost), watching_branches(graph) as tests_at:
                conditions += tests_at(self._signature.example)
        return [SizeTest(condition, Place()) for condition in conditions]

    def _far_edges(self) -> list[Edge]:
        return [
            edge
            for edge in self.edges.found
            if edge.after not in self._signature.domain and edge.kind is not EdgeKind.INDEX_WIDTH
        ]

    def _confirm_limit(self, trials: Trials, edge: Edge) -> None:
        """A dry run also raises where only fake tensors are at fault, so a real run has the last word."""
        lead = edge.line.lead
        small = replace(edge.line, base=self.domain.lowest).at(edge.after[lead])
        is_cheap = (
            self._cost(edge.before).work <= _WORK_FOR_AN_EDGE
            and self._cost(edge.before).memory <= self._options.memory
        )
        outcome = self._try(trials, edge.after, _WORK_FOR_AN_EDGE) if is_cheap else None
        if outcome.kind == "rejected" if outcome else lead in self._refused:
            # The limit may be on several dims together, and then a smaller rest takes this one further.
            if small and small != edge.after and is_cheap and trials(self._probe(small)).kind != "rejected":
                return
            is_table = self._probe(edge.after) in self._table_ends or edge.before[lead] in self._tables
            self.bounds[lead] = Bound.of_model(edge.before[lead], self._graph.example.name, is_table)

    def _find_limit(self, trials: Trials, line: Line, beyond: Point) -> None:
        """Where a rung is rejected, or a graph alone raises: look for the last size that is taken."""
        lead, kind = line.lead, trials(self._probe(beyond)).kind
        taken = [
            p.sizes[lead]
            for p, each in trials.outcomes.items()
            if each.kind == "pass" and p.sizes[lead] < beyond[lead]
        ]
        start = line.at(max(taken, default=0))
        with contextlib.suppress(Stopped), trials.limited(_WORK_FOR_A_LIMIT, counts_reruns=False):
            if start is None or trials(self._probe(start)).kind != "pass":
                return
            before, after = line.bisect(
                start, beyond, lambda point: trials(self._probe(point)).kind == kind, self._likely
            )
            self._excuse_a_table_end(trials, line, before, after)
            # A model that takes only some sizes may well take twice the last one.
            further = [line.at(before[lead] * times) for times in (2, 4)]
            if kind == "rejected" and all(
                not p or p == before or trials(self._probe(p)).kind == kind for p in further
            ):
                is_table = before[lead] in self._tables
                self.bounds[lead] = Bound.of_model(before[lead], self._graph.example.name, is_table)

    def _excuse_a_table_end(self, trials: Trials, line: Line, before: Point, after: Point) -> None:
        """With no model to say what it takes, a graph may end where one of its tables does."""
        outcome, lead = trials.outcomes.get(self._probe(after)), line.lead
        sizes = {
            size
            for tensor in self._signature.inputs.values()
            for size in tensor.shape_at(before)
            if size >= before[lead]
        }
        if self._is_alone and outcome and outcome.kind == "error" and not self._tables.isdisjoint(sizes):
            self.bounds[lead] = Bound(before[lead], TABLE_ENDS)
            for probe, each in trials.outcomes.items():
                if each.kind == "error" and probe.sizes[lead] > before[lead]:
                    trials.outcomes[probe] = Outcome("rejected", each.message)

    def _try(self, trials: Trials, point: Point, most_work: float) -> Outcome | None:
        """None where it costs too much."""
        probe, cost = self._probe(point), self._cost(point)
        far = {tried.shape for tried in trials.outcomes if tried.sizes not in self._signature.domain}
        if probe not in trials.outcomes and (
            cost.work > most_work or cost.memory > self._options.memory or len(far) >= self.most
        ):
            return None
        return trials(probe)

    def _why_not_run(self, point: Point, outcome: Outcome | None, trials: Trials) -> str:
        cost = self._cost(point)
        if outcome:
            return f"nothing could be compared there: {outcome.message}"
        if cost.memory > self._options.memory:
            return f"a run there would take about {cost.memory / 2**30:.3g} GiB, which is above --memory"
        if trials.ran_out_of_time:
            return "the time ran out before a run there: raise --budget"
        replay = f"--replay {format_sizes(point).replace(' ', '')}"
        return f"a run there is beyond the search's budget, at {cost.work:.1g} multiplications: {replay} makes it"

    def _is_within_bounds(self, point: Point) -> bool:
        return all(point[dim] <= bound.size for dim, bound in self.bounds.items())

    def _cost(self, point: Point) -> RunCost:
        if (probe := self._probe(point)) not in self._costs:
            self._costs[probe] = self._sizing.cost(point)
        return self._costs[probe]

    def _probe(self, point: Point) -> Probe:
        return Probe(tuple(point.items()), self._graph.answers.seed, values=self._served)


def _must_run(edge: Edge) -> bool:
    return edge.kind in (EdgeKind.PATH, EdgeKind.SHAPE)
