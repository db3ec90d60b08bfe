"""The plans that split the domain: an export for each region, or a guard around the region that is right."""

import ast
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from everyshape.engine.watcher import watching_branches
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.repair.attempts import Attempt, Attempts
from everyshape.repair.plan import FORGET_SHAPES, TRIM_INPUTS, Plan, RegionExport, best_export_shape, shape_in
from everyshape.search.cover import breaking
from everyshape.search.probe import Shape
from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression, all_of, negated

# Each region costs an export and adds a copy of the nodes, so these trade coverage against time and file size.
# Regions for the paths through the model's branches.
_MOST_BRANCHES = 8
# Regions that are added one by one, each for the shapes that still fail.
_MOST_ROUNDS = 4
# A dim with more sizes than this, of which only one passes, is frozen: no few regions will cover it.
_FEW_SIZES = 4


class Splitter:
    """The attempts that split the domain under one exporter, once single exports have failed."""

    def __init__(self, attempts: Attempts, exporter: str) -> None:
        self._attempts, self._signature, self._exporter = attempts, attempts.signature, exporter
        self._example = tuple(self._signature.example.items())
        tried = [
            a
            for plan, a in attempts.made.items()
            if plan.exporter == exporter and not (plan.at or plan.regions)
        ]
        self.best = max(tried, key=lambda attempt: attempt.score)
        # A guard that refuses the example would leave the user with less than the faulty graph gave.
        self._guardable = max(
            tried, key=lambda attempt: (self._signature.example in attempt.passing, attempt.score)
        )
        # Other regions may meet other sites, so the first of these leaves them open.
        everything = Plan(exporter, None, frozenset({FORGET_SHAPES, TRIM_INPUTS}))
        bases = [self.best.plan]
        if attempts(everything).plan.sites:
            bases.append(everything)
        bases.append(Plan(exporter))
        self._bases = list(dict.fromkeys(bases))

    def by_branches(self) -> Iterator[Attempt]:
        """A few regions: the paths through the model's branches, else what the failing shapes have in common."""
        if len(paths := self._paths()) > 1:
            yield from (self._attempts(replace(base, regions=paths)) for base in self._bases)
        for base in self._bases:
            regions: tuple[RegionExport, ...] = (RegionExport("1", self._example),)
            attempt = self._attempts(base)
            for _ in range(_MOST_ROUNDS):
                if not (attempt.passing and attempt.failing) or self._frozen_dims(attempt):
                    break
                attempt = self._attempts(attempt.plan, with_condition=True)
                if not attempt.condition or attempt.condition == regions[0].condition:
                    break
                regions = (
                    RegionExport(attempt.condition, best_export_shape(self._signature, attempt.failing)),
                    *regions,
                )
                yield (attempt := self._attempts(replace(base, regions=regions)))

    def guarded(self) -> Iterator[Attempt]:
        """One export, which raises wherever it was not seen to be right."""
        if self._guardable.passing:
            attempt = self._attempts(self._guardable.plan, with_condition=True)
            # A condition that was only fitted to a sample may be wrong elsewhere, so the branches guard too.
            is_sure = self._attempts.domain().points(len(attempt.passing) + len(attempt.failing)) is not None
            tests = [negated(attempt.condition)] if attempt.condition else []
            if not is_sure:
                tests += self._tests_never_broken(attempt.passing)
            with contextlib.suppress(InputError):
                if tests and shape_in(self._signature, self._attempts.domain(*tests)):
                    yield self._attempts(replace(attempt.plan, guard=all_of(tests)))
        yield from self._pinned()

    def _tests_never_broken(self, passing: Sequence[dict[str, int]]) -> list[str]:
        """The tests on the example's path, except those on whose other side the graph was seen to be right."""
        with (
            contextlib.suppress(LibraryError, WorkerLost, InputError),
            watching_branches(self._attempts.graph) as tests_at,
        ):
            tests = self._decisive(tests_at(dict(self._example)), self._example)
            return [test for test in tests if all(map(Expression(test), passing))]
        return []

    def _decisive(self, tests: Iterable[str], shape: Shape) -> list[str]:
        """The tests that are false somewhere in the domain."""
        return [test for test in tests if any(breaking(self._attempts.domain(), dict(shape), [test]))]

    def _paths(self) -> tuple[RegionExport, ...]:
        """A region for each path through the model's branches, the example's first. Empty if there are too many."""
        regions: list[RegionExport] = []
        shape = self._example
        with (
            contextlib.suppress(LibraryError, WorkerLost, InputError),
            watching_branches(self._attempts.graph) as tests_at,
        ):
            while tests := self._decisive(tests_at(dict(shape)), shape):
                regions.append(RegionExport(all_of(tests), shape))
                rest = self._attempts.domain(*(negated(region.condition) for region in regions))
                following = shape_in(self._signature, rest)
                if following is None:
                    return tuple(regions)
                if len(regions) == _MOST_BRANCHES or following == shape:
                    break
                shape = following
        return ()

    def _pinned(self) -> Iterator[Attempt]:
        """The first set of dims or differences for which a plan passes when they are fixed as in the example."""
        dynamic = sorted(self._signature.domain.dynamic, key=self._count)
        frozen, by_terms = self._frozen_dims(self.best), _differences(self._condition())
        choices = [tuple(frozen)]
        if by_terms:
            choices.append(())  # No dim is fixed, only the differences.
        choices += [(dim,) for dim in dynamic]
        choices.append(tuple(dynamic))
        for dims in dict.fromkeys(choices):
            terms = [self._readable(dim) for dim in dims] or by_terms
            if not terms:
                continue
            condition = _equal(terms, [Expression(term)(self._signature.example) for term in terms])
            regions = (RegionExport(condition, self._example),)
            plans = (
                replace(base, regions=regions, fixed=dims, guard=condition) for base in reversed(self._bases)
            )
            if attempt := next((each for each in map(self._attempts, plans) if each.passed), None):
                yield attempt
                return

    def _condition(self) -> str | None:
        """Where the finding fails. It has no condition where it was not diagnosed."""
        condition = self._attempts.finding.condition
        if condition is None and self.best.passing:
            return self._attempts(self.best.plan, with_condition=True).condition
        return condition

    def _frozen_dims(self, attempt: Attempt) -> list[str]:
        return [
            name
            for name in self._signature.domain.dynamic
            if self._count(name) > _FEW_SIZES
            and {point[name] for point in attempt.passing} == {self._signature.example[name]}
        ]

    def _readable(self, dim: str) -> str:
        """The dim, or else an axis that has it alone, such as `side*side`, since a graph sees only axes."""
        axes = [
            axis for tensor in self._signature.inputs.values() for axis in tensor.shape if axis.names == {dim}
        ]
        return dim if not axes or any(axis.linear() for axis in axes) else axes[0].text

    def _count(self, dim: str) -> int:
        low, high = self._signature.domain.ranges[dim]
        return high - low + 1


def _equal(terms: Sequence[str], values: Sequence[int]) -> str:
    return " and ".join(f"{term} == {value}" for term, value in zip(terms, values, strict=True))


def _differences(condition: str | None) -> list[str]:
    """For a condition such as `k != h - 1 or j != w`, the differences that an export has frozen."""
    tree = Expression(condition or "0").tree
    parts = tree.values if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.Or) else [tree]
    pairs = [
        (p.left, p.comparators[0])
        for p in parts
        if isinstance(p, ast.Compare) and isinstance(p.ops[0], ast.NotEq)
    ]
    if len(pairs) < len(parts) or all(isinstance(right, ast.Constant) for _, right in pairs):
        return []
    return [ast.unparse(ast.BinOp(right, ast.Sub(), left)) for left, right in pairs]
