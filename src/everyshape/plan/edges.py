"""Edges: the sizes at which the model or its graph changes. Each way to find them covers the others' blind spots.

A symbolic run gives the model's tests on sizes exactly, but sees no loop, and no test of a tensor that was made from a
size. Dry runs see both, and miss `min(n, 300)` and any band between two of the sizes that they try. The graph's dry
runs find the ends of its tables and the constants that it holds a size to, and need no model.
"""

import contextlib
import enum
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from everyshape.engine.sizing import Sizing
from everyshape.protocol.dry_run import MOST_KNOWN_ELEMENTS, DryRun, SizeTest
from everyshape.protocol.place import Place
from everyshape.search.lines import Line, Point
from everyshape.spec.domain import Domain
from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression
from everyshape.spec.signature import Signature
from everyshape.spec.trees import output_label

# Dry runs go this far along a dim. Samples of sound get the second: 17 minutes at 16 kHz, and the last integer that a
# float32 counts to.
FARTHEST, _FARTHEST_FOR_SAMPLES = 2**20, 2**24
# From this size in the example on, a dim is that long.
SAMPLES_IN_EXAMPLE = 2000
# All dims together grow until the inputs are about this many times the example's.
_JOINT_GROWTH = 2**14
# A path can change and change back, so dry runs stop on the way, at every so many times the size: for a model whose
# dry run is quick, and for a large one.
_STOPS_EVERY, _STOPS_OF_A_LARGE_MODEL = 4, 256
# A model is large where more lines of it run than the first, or it takes more multiplications than the second.
_LARGE_PATH, _LARGE_WORK = 100, 1e9
# A parity or a window has endless edges, of which the first few say all. Each of a kind costs a bisection.
_MOST_PER_LINE = 4
# Beyond each test lie others, which a symbolic run there shows.
_MORE_SYMBOLIC_RUNS, _MORE_SYMBOLIC_RUNS_IF_LARGE = 8, 2
# Each takes a real run at about the size of the example.
_MOST_COINCIDENCES = 2
# A test against a number this large is about the width of a kernel's indices.
_INDEX_WIDTH = 2**30


class EdgeKind(enum.Enum):
    """What happens at an edge."""

    # The model takes another path.
    PATH = enum.auto()
    # The model raises.
    LIMIT = enum.auto()
    # The graph cannot take the sizes, or gives another shape than the model.
    SHAPE = enum.auto()
    # A node of the graph holds a size to a constant, which a right graph does too.
    NODE = enum.auto()
    # The model guards against tensors of gigabytes. Nothing is claimed beyond.
    INDEX_WIDTH = enum.auto()


@dataclass(frozen=True)
class Edge:
    """Two neighbours on a `line`, of which `before` is on the example's side.

    `what` happens in words, and a test that fails beyond it is its `condition`.
    """

    kind: EdgeKind
    line: Line
    before: Point
    after: Point
    what: str = ""
    place: Place = field(default_factory=Place)
    condition: str | None = None

    @property
    def is_upward(self) -> bool:
        return self.after[self.line.lead] > self.before[self.line.lead]


@dataclass
class Edges:
    """The edges of one graph, and for each dim the largest size at which dry runs got through.

    `has_tests` says whether a symbolic run could be made. `coincidences` are other sizes than the example's at which
    one of its equations between dims holds too, as an equal number of patches does. No line leads there.
    """

    found: list[Edge] = field(default_factory=list)
    traced: dict[str, int] = field(default_factory=dict)
    has_tests: bool = False
    coincidences: list[Point] = field(default_factory=list)


# One way in which a dry run differs from the example's: in what, where, and in which direction.
_Mark = tuple[EdgeKind, Place, int]
_RAISES: _Mark = (EdgeKind.LIMIT, Place(), 0)
_WRONG_SHAPE: _Mark = (EdgeKind.SHAPE, Place(), 0)


def farthest(dim: str, signature: Signature, domain: Domain) -> int:
    """The size up to which a dim is looked at."""
    example = signature.example[dim]
    top = _FARTHEST_FOR_SAMPLES if example >= SAMPLES_IN_EXAMPLE else FARTHEST
    return min(domain.highest[dim], max(top, 2 * example))


def symbolic_start(example: Point, domain: Domain) -> Point:
    """Where the first symbolic run is made. torch takes a size of 1 for a constant."""
    ones = {name: 2 for name in domain.dynamic if example[name] < 2}
    return domain.nearest({**example, **ones}) or example


def joint_line(signature: Signature, domain: Domain) -> tuple[Line, int] | None:
    """The line on which all dims grow together, and how far. There is none with one dim."""
    example = signature.example
    dims = sorted((name for name in domain.dynamic if example[name]), key=example.__getitem__)
    if len(dims) < 2:
        return None
    top = int(example[dims[-1]] * _JOINT_GROWTH ** (1 / len(dims)))
    return Line(domain, example, dims[-1], dims[:-1]), min(top, domain.highest[dims[-1]])


class EdgeFinder:
    """Looks along each dim of a `domain` that reaches beyond the signature's, and along all at once.

    `likely` are sizes at which a table may end. `more_tests` held at the example, by other means than a symbolic run.
    """

    def __init__(
        self,
        sizing: Sizing,
        signature: Signature,
        domain: Domain,
        likely: Collection[int],
        more_tests: Callable[[bool], Sequence[SizeTest]],
    ) -> None:
        self._sizing, self._signature, self._domain = sizing, signature, domain
        self._likely, self._more_tests, self._example = likely, more_tests, signature.example
        self._model, self._graph = sizing.both(self._example)
        self.edges = Edges()
        # For each dim, the changes whose edge along it is known.
        self._seen = {dim: self._graph_marks(self._example) for dim in domain.dynamic}
        # A dry run cannot count what follows a size that depends on data.
        work = (
            self._graph.work
            if self._graph.is_whole
            else max(self._graph.work, sizing.estimate.at(self._example))
        )
        self.is_large = len(self._model.path) > _LARGE_PATH or work > _LARGE_WORK

    def scan(self) -> None:
        """Add the edges that dry runs show, which takes far longer than `follow_tests`."""
        signature, domain = self._signature, self._domain
        for seen in self._seen.values():
            # Some libraries take another path for a tensor without values, which is no edge.
            seen |= self._model_marks(self._example, most_known=0) - {_RAISES}
        for dim in (dim for dim in domain.dynamic if domain.highest[dim] > signature.domain.highest[dim]):
            top = self._scan_along(Line(domain, self._example, dim), self._top(dim))
            if (
                top
                and (self._sizing.model(top) if self._sizing.has_model else self._sizing.graph(top)).is_whole
            ):
                self.edges.traced[dim] = top[dim]
        if joint := joint_line(signature, domain):
            self._scan_along(*joint)

    def _top(self, dim: str) -> int:
        ends = (
            e.before[dim]
            for e in self.edges.found
            if e.kind is EdgeKind.INDEX_WIDTH and e.line.lead == dim and not e.line.follow
        )
        return min([farthest(dim, self._signature, self._domain), *ends])

    def follow_tests(self) -> None:
        """Solve each test on the example's path, and then those on the paths that this opens."""
        start = symbolic_start(self._example, self._domain)
        tests = self._sizing.tests(start)
        self.edges.has_tests = tests is not None
        known: set[str] = set()
        self._solve([*(tests or ()), *self._more_tests(tests is not None)], start, known)
        near = self._signature.domain
        beyond = [e.after for e in self.edges.found if e.kind is EdgeKind.PATH]
        beyond = sorted(beyond, key=near.__contains__)
        if self.is_large:
            beyond = [point for point in beyond if point not in near]
        for point in beyond[: _MORE_SYMBOLIC_RUNS_IF_LARGE if self.is_large else _MORE_SYMBOLIC_RUNS]:
            self._solve(self._sizing.tests(point) or (), point, known)

    def _solve(self, tests: Sequence[SizeTest], start: Point, known: set[str]) -> None:
        for test in tests:
            if (bare := test.condition.removeprefix("not ")) in known:
                continue
            known.add(bare)
            with contextlib.suppress(InputError):
                other_side = Expression(f"not ({test.condition})")
                if other_side.names <= start.keys():
                    self._add_coincidence(Expression(test.condition))
                    # With a 1 raised, the example itself is the better start wherever the test holds there.
                    base = (
                        self._example
                        if start in self._signature.domain and not other_side.holds(self._example)
                        else start
                    )
                    for edge in self._crossings(test, other_side, base) if not other_side.holds(base) else ():
                        self._add_test_edge(edge, other_side)

    def _add_coincidence(self, test: Expression) -> None:
        example, found = self._example, self.edges.coincidences
        dims = [name for name in self._domain.dynamic if name in test.names]
        if (
            not re.search("[=!]=", test.text)
            or len(dims) < 2
            or len(found) >= _MOST_COINCIDENCES
            or not test.holds(example)
        ):
            return
        lead = max(dims, key=example.__getitem__)
        solutions = Domain(self._domain.ranges, [*self._domain.conditions, test])
        for wanted in ({**example, lead: size} for size in (example[lead] // 2, 2 * example[lead])):
            if not test.holds(wanted) and (point := solutions.nearest(wanted, hold=[lead])):
                found += [] if point in found else [point]
                return

    def _crossings(self, test: SizeTest, other_side: Expression, base: Point) -> Iterator[Edge]:
        dims = [name for name in self._domain.dynamic if name in other_side.names]
        walks = [
            (Line(self._domain, base, dim), toward)
            for dim in dims
            for toward in (self._top(dim), self._domain.lowest[dim])
        ]
        if len(dims) > 1:
            lead = max(dims, key=base.__getitem__)
            walks.append((Line(self._domain, base, lead, set(dims) - {lead}), self._top(lead)))
        is_crossed = False
        for line, toward in walks:
            after = None if line.follow and is_crossed else line.first_where(other_side, toward)
            if after and (before := line.beside(after, base[line.lead])):
                is_wide = any(int(number) >= _INDEX_WIDTH for number in re.findall(r"\b\d+", test.condition))
                edge = Edge(
                    EdgeKind.INDEX_WIDTH if is_wide else EdgeKind.PATH,
                    line,
                    before,
                    after,
                    "",
                    test.place,
                    test.condition,
                )
                is_crossed |= edge.is_upward
                yield edge

    def _add_test_edge(self, edge: Edge, other_side: Expression) -> None:
        if any(known.after == edge.after for known in self.edges.found):
            return
        if edge.after not in self._signature.domain:
            marks = self._model_marks(edge.after)
            if _RAISES in marks:
                return  # The scan of its line will find the same limit, and whether it is one.
            self._seen[edge.line.lead] |= marks
            if edge.kind is EdgeKind.PATH:
                self._seen[edge.line.lead] |= self._graph_marks(edge.after)
                edge = self._with_small_others(edge, other_side.holds)
        self.edges.found.append(edge)

    def _scan_along(self, line: Line, top: int) -> Point | None:
        """Find the edges up to a size. Gives the last point that the model takes."""
        size, stops = self._signature.domain.highest[line.lead], [top]
        while (size := size * (_STOPS_OF_A_LARGE_MODEL if self.is_large else _STOPS_EVERY)) < top:
            stops.insert(-1, size)
        last, count = self._example, len(self.edges.found)
        for size in (size for size in stops if size > self._example[line.lead]):
            point, limit = self._accepted_near(line, size, last), None
            if point is None:
                if self._accepted_near(line, top, last):
                    continue
                limit = self._limit(line, last, size)
                point = limit.before if limit else last
            while len(self.edges.found) < count + _MOST_PER_LINE and self._find_between(line, last, point):
                pass
            if limit:
                # On the joint line it is some one dim's limit, or one that the search will meet as a rejection.
                self.edges.found += [] if line.follow else [limit]
                return point
            last = point
        return last

    def _accepted_near(self, line: Line, size: int, last: Point) -> Point | None:
        """A point near a size that the model takes. Multiples of the example keep most structure that it needs."""
        example = max(self._example[line.lead], 1)
        fourfold = example * 4 ** (max(size // example, 4).bit_length() - 1 >> 1)
        for wanted in (size, fourfold):
            point = line.at(wanted)
            if point and point[line.lead] > last[line.lead]:
                self._sizing.both(point)
                if _RAISES not in self._model_marks(point):
                    return point
        return None

    def _limit(self, line: Line, last: Point, size: int) -> Edge | None:
        rejected = line.at(size)
        if line.follow or rejected is None or _RAISES not in self._model_marks(rejected):
            return None
        before, after = line.bisect(
            last, rejected, lambda point: _RAISES in self._model_marks(point), self._likely
        )
        return Edge(EdgeKind.LIMIT, line, before, after, str(self._sizing.model(after).error))

    def _find_between(self, line: Line, start: Point, end: Point) -> bool:
        """Add the first edge behind what is new at `end`, the model's before the graph's. False where nothing is."""
        near_end = line.at(self._signature.domain.highest[line.lead])
        for marks_at in (self._model_marks, self._graph_marks):
            new = marks_at(end).difference(*(self._seen[dim] for dim in (line.lead, *line.follow)))
            if new and self.is_large and near_end and near_end in self._signature.domain:
                new -= marks_at(near_end)  # The near search has been on both sides, and bisecting is slow.
            if _WRONG_SHAPE in new:
                new = {_WRONG_SHAPE}
            if not new:
                continue

            def has_changed(
                point: Point, new: set[_Mark] = new, marks_at: Callable[[Point], set[_Mark]] = marks_at
            ) -> bool:
                return not new.isdisjoint(marks_at(point))

            before, after = line.bisect(start, end, has_changed, self._likely)
            change, place, _ = min(
                marks_at(after) & new, key=lambda mark: (-mark[2], mark[1].line or 0, mark[1].node or "")
            )
            self._seen[line.lead] |= (self._model_marks(after) | self._graph_marks(after)) - {_RAISES}
            if change is EdgeKind.PATH and new.isdisjoint(self._model_marks(after, 2 * MOST_KNOWN_ELEMENTS)):
                return True  # Only a tensor has grown too large to keep its values.
            edge = Edge(change, line, before, after, self._in_words(change, after), place)
            self.edges.found.append(self._with_small_others(edge, has_changed))
            return True
        return False

    def _with_small_others(self, edge: Edge, has_changed: Callable[[Point], bool]) -> Edge:
        """The same edge with the other dims at their smallest, where it is still there and the model takes that."""
        line = replace(edge.line, base=self._domain.lowest)
        before, after = (line.at(point[line.lead]) for point in (edge.before, edge.after))
        if line.follow or not (before and after) or after == edge.after:
            return edge
        if has_changed(before) or not has_changed(after) or _RAISES in self._model_marks(after):
            return edge
        return replace(edge, line=line, before=before, after=after)

    def _model_marks(self, point: Point, most_known: int = MOST_KNOWN_ELEMENTS) -> set[_Mark]:
        run, usual = self._sizing.model(point, most_known), self._model
        if run.error and not usual.error:
            return {_RAISES}
        return _other_path(run, usual)

    def _graph_marks(self, point: Point) -> set[_Mark]:
        run = self._sizing.graph(point)
        is_wrong = run.error or (self._sizing.has_model and self._sizing.shapes_differ(point))
        return {_WRONG_SHAPE} if is_wrong else _other_path(run, self._graph)

    def _in_words(self, change: EdgeKind, point: Point) -> str:
        if change is not EdgeKind.SHAPE:
            return ""
        for name, (ours, theirs) in self._sizing.shapes_differ(point).items():
            return f"{output_label(name)} is inferred as {ours}, where the model has {theirs}"
        return f"the graph cannot take the shapes: {self._sizing.graph(point).error}"


def _other_path(run: DryRun, usual: DryRun) -> set[_Mark]:
    """The lines that ran more or less often than `usual`, and the nodes that went another way."""
    marks = set()
    for place in {*run.path, *(usual.path if run.is_whole and usual.is_whole else ())}:
        count, expected = run.path.get(place), usual.path.get(place)
        if place.node and count is not None and count != expected:
            marks.add((EdgeKind.NODE, place, 0))
        elif place.file and count != expected and (run.is_whole or (count or 0) > (expected or 0)):
            marks.add((EdgeKind.PATH, place, 1 if (count or 0) > (expected or 0) else -1))
    return marks
