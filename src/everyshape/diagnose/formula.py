"""The simplest and/or of a few atoms that is true at exactly the failing points. Pure."""

import functools
import heapq
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from everyshape.diagnose.atoms import Atom, Columns, atoms_between_dims, atoms_of_one_dim

_MOST_ATOMS = 5
_MOST_COST = 6.0
_FIRST_OF_PAIR = 6
_BRANCHES = 2

# Some atoms that must all hold, and the points where they do, one bit each.
_Clause = tuple[tuple[Atom, ...], int]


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
            best = Formula(cover.simplified(clauses), negated) if clauses else best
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
        if cost >= self._limit - 1e-9:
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
                return inside * inside / (inside + 4 * item[2].bit_count()) / item[0].cost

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
