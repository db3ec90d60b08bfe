"""Find the simplest and/or of a few comparisons of sizes that is true at exactly the failing points."""

import functools
import heapq
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

# For each dim, an array with its size at every point.
Columns = Mapping[str, Any]

_OPPOSITE = {"==": "!=", "!=": "==", ">": "<=", "<=": ">"}

# Pairs of dims that are related to each other: all the pairs of five dims.
_MOST_PAIRS = 10
# The product of all dims is tried for up to this many, as in an image's batch, channels, height and width.
_MOST_DIMS_IN_VOLUME = 4
# Constants tried for each term, where the share of failing points changes most. More would slow the search.
_MOST_EDGES = 96
# Moduli for one dim: common strides and block sizes. The model's own first constants are added to them.
_MODULI = (*range(2, 17), 32, 64, 128)
MOST_CONSTANTS = 16
# Moduli and factors between two dims. Each adds several terms for every pair, so there are only the commonest.
_SMALL_FACTORS = (2, 3, 4, 8)

# Costs rank the formulas that fit, and the cheapest is shown. A term costs more the harder it is to read.
_SIZE_COST = 1.0  # h
_DIFFERENCE_COST = 1.2  # h > w
_BINARY_COST = 1.5  # h + w, h * w, h % w
_SCALED_COST = 1.6  # h > 2 * w, and the h - w of (h - w) % 2
_VOLUME_COST = 1.8  # b * h * w
# A residue adds this, and a little more for a larger modulus, up to a cap.
_RESIDUE_COST = 0.1
_MODULUS_CAP, _MODULUS_PER_COST = 100, 500
# These only break ties: `== 0` comes before another equality, and that before a threshold.
_NONZERO_COST = 0.01
_THRESHOLD_COST = 0.02
# A threshold on a residue, such as `t % 8 > 5`, is seldom the real cause.
_RESIDUE_THRESHOLD_COST = 0.5
# A relation with a constant in it can mimic two plain comparisons by chance, so with this it costs more than two.
_OFFSET_COST = 0.9

# A longer or costlier formula is hard to read, and more likely to fit the points by chance.
_MOST_ATOMS = 5
_MOST_COST = 6.0
# Sums of costs that differ by less than this are equal but for rounding.
_COST_TOLERANCE = 1e-9
# The search follows only the best few candidates for the first atom of a pair, and for each next clause.
# More would find cheaper formulas now and then, in a time that grows exponentially.
_FIRST_OF_PAIR = 6
_BRANCHES = 2
# In ranking first atoms, a point wrongly covered weighs this many times a point rightly covered.
_WRONG_POINT_WEIGHT = 4

# Some atoms that must all hold, and the points where they do, one bit each.
_Clause = tuple[tuple["Atom", ...], int]


class Term(NamedTuple):
    """A number made of sizes. `spelling` has places for a comparison and a constant."""

    spelling: str
    dims: tuple[str, ...]
    value: Callable[[Columns], Any]
    cost: float


@dataclass(frozen=True)
class Atom:
    """A term compared with a constant, such as `t % 4 != 0`. A lower `cost` reads more simply."""

    term: Term
    operator: str
    constant: int
    cost: float

    def holds(self, columns: Columns) -> Any:
        return self.test(self.term.value(columns))

    def test(self, values: Any) -> Any:
        true = values == self.constant if self.operator in ("==", "!=") else values > self.constant
        return true if self.operator in ("==", ">") else ~true

    def negated(self) -> "Atom":
        return replace(self, operator=_OPPOSITE[self.operator])

    @property
    def is_single_size(self) -> bool:
        return self.operator in ("==", "!=") and self.term.spelling == f"{self.term.dims[0]} {{}} {{}}"

    def __str__(self) -> str:
        if "{:+}" in self.term.spelling:
            operator, constant = self._plain()
            if (operator, constant) == (">", -1):
                operator, constant = ">=", 0
            sign = "+" if constant > 0 else "-"
            offset = f" {sign} {abs(constant)}" if constant else ""
            return self.term.spelling.replace("{:+}", offset).format(operator)
        return self.term.spelling.format(*self._plain())

    def _plain(self) -> tuple[str, int]:
        if self.operator == "<=" and (self.constant != 0 or len(self.term.dims) == 1):
            return "<", self.constant + 1
        return self.operator, self.constant


def atoms_of_one_dim(columns: Columns, failing: Any, constants: Sequence[int]) -> Iterator[tuple[Atom, Any]]:
    """Single sizes, thresholds and residues, each with where it holds. Negations are left to the caller."""
    for name, sizes in columns.items():
        term = Term(f"{name} {{}} {{}}", (name,), lambda c, name=name: c[name], _SIZE_COST)  # type: ignore[misc]
        yield from _comparisons(term, sizes, failing)
        steps = [math.gcd(*map(int, np.diff(np.unique(sizes[side])))) for side in (failing, ~failing)]
        span = int(sizes.max() - sizes.min())
        for modulus in dict.fromkeys([*_MODULI, *steps, *constants[:MOST_CONSTANTS]]):
            # A residue that repeats less than twice in the range would only stand for a single size.
            if 2 <= modulus <= span // 2:
                residue = _residue(term, name, modulus)
                yield from _comparisons(residue, sizes % modulus, failing, _RESIDUE_THRESHOLD_COST)


def atoms_between_dims(columns: Columns, failing: Any) -> Iterator[tuple[Atom, Any]]:
    for term in _relations(list(columns)):
        yield from _comparisons(term, term.value(columns), failing)


def _relations(names: Sequence[str]) -> Iterator[Term]:
    def pair(a: str, b: str) -> Iterator[Term]:
        yield Term(f"{a} {{}} {b}{{:+}}", (a, b), lambda c: c[a] - c[b], _DIFFERENCE_COST)
        total = Term(f"{a} + {b} {{}} {{}}", (a, b), lambda c: c[a] + c[b], _BINARY_COST)
        product = Term(f"{a} * {b} {{}} {{}}", (a, b), lambda c: c[a] * c[b], _BINARY_COST)
        yield from (total, product)
        for modulus in _SMALL_FACTORS:
            yield _residue(total, f"({a} + {b})", modulus)
            yield _residue(product, f"{a} * {b}", modulus)
            yield _residue(Term("", (a, b), lambda c: c[a] - c[b], _SCALED_COST), f"({a} - {b})", modulus)

    def ordered(a: str, b: str) -> Iterator[Term]:
        for k in _SMALL_FACTORS:
            yield Term(f"{a} {{}} {k} * {b}{{:+}}", (a, b), lambda c, k=k: c[a] - k * c[b], _SCALED_COST)  # type: ignore[misc]
        yield Term(f"{a} % {b} {{}} {{}}", (a, b), lambda c: c[a] % np.maximum(c[b], 1), _BINARY_COST)

    for a, b in itertools.islice(itertools.combinations(names, 2), _MOST_PAIRS):
        yield from itertools.chain(pair(a, b), ordered(a, b), ordered(b, a))
    if 2 < len(names) <= _MOST_DIMS_IN_VOLUME:
        volume = " * ".join(names) + " {} {}"
        yield Term(volume, tuple(names), lambda c: math.prod(c[name] for name in names), _VOLUME_COST)


def _residue(term: Term, text: str, modulus: int) -> Term:
    cost = term.cost + _RESIDUE_COST + min(modulus, _MODULUS_CAP) / _MODULUS_PER_COST
    return Term(f"{text} % {modulus} {{}} {{}}", term.dims, lambda c: term.value(c) % modulus, cost)


def _comparisons(
    term: Term, values: Any, failing: Any, threshold_cost: float = 0.0
) -> Iterator[tuple[Atom, Any]]:
    """A term's comparisons with the constants at which the share of failing points changes."""
    seen, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    share = np.bincount(index, weights=failing, minlength=len(seen)) / counts
    steps = np.abs(np.diff(share))
    edges = [edge for edge in np.argsort(-steps, kind="stable")[:_MOST_EDGES] if steps[edge]]
    relation = len(term.dims) > 1
    for place in sorted({place for edge in edges for place in (edge, edge + 1)}):
        constant = int(seen[place])
        cost = term.cost
        if constant != 0:
            cost += _OFFSET_COST if relation else _NONZERO_COST
        atom = Atom(term, "==", constant, cost)
        yield atom, atom.test(values)
    for edge in edges:
        # Halfway, so that probing both sides of the threshold halves the doubt about it.
        constant = int(seen[edge] + seen[edge + 1] - 1) // 2
        extra = threshold_cost
        if relation and constant not in (0, -1):
            extra += _OFFSET_COST
        atom = Atom(term, ">", constant, term.cost + _THRESHOLD_COST + extra)
        yield atom, atom.test(values)


@dataclass(frozen=True)
class Formula:
    """An `or` of `and`s; or with `negated`, the opposite of that, which is spelled as an `and` of `or`s."""

    clauses: tuple[tuple[Atom, ...], ...]
    negated: bool = False

    @property
    def atoms(self) -> list[Atom]:
        return [atom for clause in self.clauses for atom in clause]

    @property
    def dims(self) -> list[str]:
        return list(dict.fromkeys(name for atom in self.atoms for name in atom.term.dims))

    @property
    def cost(self) -> float:
        return sum(atom.cost for atom in self.atoms)

    def holds(self, columns: Columns) -> Any:
        each = [np.logical_and.reduce([atom.holds(columns) for atom in clause]) for clause in self.clauses]
        return np.logical_or.reduce(each) != self.negated

    def __str__(self) -> str:
        outer, inner = (" and ", " or ") if self.negated else (" or ", " and ")
        parts = []
        for clause in sorted(self.clauses, key=lambda clause: (len(clause), _rank(clause[0]))):
            text = inner.join(str(a.negated() if self.negated else a) for a in sorted(clause, key=_rank))
            parts.append(f"({text})" if len(clause) > 1 and len(self.clauses) > 1 else text)
        return outer.join(parts)


def columns_of(points: Sequence[Mapping[str, int]], dims: Iterable[str]) -> dict[str, Any]:
    return {name: np.array([point[name] for point in points], np.int64) for name in dims}


def simplest(columns: Columns, failing: Any, constants: Sequence[int] = ()) -> Formula | None:
    """None where nothing simple fits. Some points must fail and some must not."""
    everything, target = (1 << len(failing)) - 1, _bits(failing)
    cheapest: dict[int, Atom] = {}
    best: Formula | None = None
    for atoms in (atoms_of_one_dim(columns, failing, constants), atoms_between_dims(columns, failing)):
        for atom, holds in atoms:
            bits = _bits(holds)
            if bits not in cheapest or atom.cost < cheapest[bits].cost:
                cheapest[bits], cheapest[everything ^ bits] = atom, atom.negated()
        for negated in (False, True):
            cover = _Cover(cheapest, everything ^ target if negated else target, everything)
            clauses = cover.cheapest(best.cost if best else _MOST_COST)
            if clauses:
                best = Formula(cover.simplified(clauses), negated)
        if best and len(best.atoms) == 1:
            break
    return best


class _Cover:
    """Branch and bound: clauses that hold only inside the target, and together hold on all of it."""

    def __init__(self, atoms: Mapping[int, Atom], target: int, everything: int) -> None:
        self._atoms, self._target, self._outside = atoms, target, everything ^ target
        self._inside = [((atom,), bits) for bits, atom in atoms.items() if bits and not bits & self._outside]
        self._pairs: dict[int, list[_Clause]] = {}
        self._best: tuple[tuple[Atom, ...], ...] = ()

    def cheapest(self, below: float) -> tuple[tuple[Atom, ...], ...]:
        self._limit = below
        self._extend((), self._target, 0.0)
        return self._best

    def simplified(self, clauses: tuple[tuple[Atom, ...], ...]) -> tuple[tuple[Atom, ...], ...]:
        """The search favours atoms that cover much. Where clauses overlap, a cheaper one may do."""
        bits_of = {atom: bits for bits, atom in self._atoms.items()}

        def covered(atoms: Iterable[Atom]) -> int:
            return functools.reduce(operator.and_, (bits_of[atom] for atom in atoms), -1)

        simpler = [list(clause) for clause in clauses]
        for clause in simpler:
            others = functools.reduce(operator.or_, (covered(c) for c in simpler if c is not clause), 0)
            for index, current in enumerate(clause):
                rest = covered(clause[:index] + clause[index + 1 :])
                fitting = (atom for bits, atom in self._atoms.items() if others | rest & bits == self._target)
                clause[index] = min([current, *fitting], key=lambda atom: atom.cost)
        return tuple(map(tuple, simpler))

    def _extend(self, chosen: tuple[tuple[Atom, ...], ...], left: int, cost: float) -> None:
        if cost >= self._limit - _COST_TOLERANCE:
            return
        if not left:
            self._best, self._limit = chosen, cost
            return
        # The largest point left: small sizes are where exceptions gather.
        point = 1 << (left.bit_length() - 1)

        def follow(clauses: Iterable[_Clause]) -> None:
            def worth(clause: _Clause) -> tuple[int, float]:
                return (clause[1] & left).bit_count(), -sum(atom.cost for atom in clause[0])

            for atoms, bits in heapq.nlargest(_BRANCHES, clauses, key=worth):
                self._extend((*chosen, atoms), left & ~bits, cost + sum(atom.cost for atom in atoms))

        def has_room(atoms: int) -> bool:
            return sum(map(len, chosen)) + atoms <= _MOST_ATOMS and cost + atoms < self._limit

        if has_room(1):
            follow(clause for clause in self._inside if clause[1] & point)
        if has_room(2):
            follow(self._pairs_at(point))

    def _pairs_at(self, point: int) -> list[_Clause]:
        if point not in self._pairs:
            wide = [
                (atom, bits, bits & self._outside)
                for bits, atom in self._atoms.items()
                if bits & point and bits & self._outside
            ]

            def promise(item: tuple[Atom, int, int]) -> float:
                inside = (item[1] & self._target).bit_count()
                return inside * inside / (inside + _WRONG_POINT_WEIGHT * item[2].bit_count()) / item[0].cost

            self._pairs[point] = [
                ((first, second), bits & others)
                for first, bits, spill in heapq.nlargest(_FIRST_OF_PAIR, wide, key=promise)
                for second, others, _ in wide
                if not spill & others
            ]
        return self._pairs[point]


def _bits(holds: Any) -> int:
    return int.from_bytes(np.packbits(holds, bitorder="little").tobytes(), "little")


def _rank(atom: Atom) -> tuple[object, ...]:
    return atom.term.dims, atom.term.spelling, atom.constant
