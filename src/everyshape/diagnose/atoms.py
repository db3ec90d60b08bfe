"""The single comparisons that a condition is built from."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

# For each dim, an array with its size at every point.
Columns = Mapping[str, Any]

_OPPOSITE = {"==": "!=", "!=": "==", ">": "<=", "<=": ">"}
_MOST_PAIRS = 10
_MOST_EDGES = 96
# A plain atom costs 1. A relation with a constant in it can mimic two of them by chance, so it costs more than two.
_ODD_OFFSET = 0.9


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
            operator, constant = (">=", 0) if (self.operator, self.constant) == (">", -1) else self._plain()
            offset = f" {'+' if constant > 0 else '-'} {abs(constant)}" if constant else ""
            return self.term.spelling.replace("{:+}", offset).format(operator)
        return self.term.spelling.format(*self._plain())

    def _plain(self) -> tuple[str, int]:
        if self.operator == "<=" and (self.constant != 0 or len(self.term.dims) == 1):
            return "<", self.constant + 1
        return self.operator, self.constant


def atoms_of_one_dim(columns: Columns, failing: Any, constants: Sequence[int]) -> Iterator[tuple[Atom, Any]]:
    """Single sizes, thresholds and residues, each with where it holds. Negations are left to the caller."""
    for name, sizes in columns.items():
        term = Term(f"{name} {{}} {{}}", (name,), lambda c, name=name: c[name], 1.0)  # type: ignore[misc]
        yield from _comparisons(term, sizes, failing)
        steps = [math.gcd(*map(int, np.diff(np.unique(sizes[side])))) for side in (failing, ~failing)]
        span = int(sizes.max() - sizes.min())
        for modulus in dict.fromkeys([*range(2, 17), 32, 64, 128, *steps, *constants[:16]]):
            # A residue that comes round less than twice is a single size in disguise.
            if 2 <= modulus <= span // 2:
                yield from _comparisons(_residue(term, name, modulus), sizes % modulus, failing, 1.0)


def atoms_between_dims(columns: Columns, failing: Any) -> Iterator[tuple[Atom, Any]]:
    for term in _relations(list(columns)):
        yield from _comparisons(term, term.value(columns), failing)


def _relations(names: Sequence[str]) -> Iterator[Term]:
    def pair(a: str, b: str) -> Iterator[Term]:
        yield Term(f"{a} {{}} {b}{{:+}}", (a, b), lambda c: c[a] - c[b], 1.2)
        total = Term(f"{a} + {b} {{}} {{}}", (a, b), lambda c: c[a] + c[b], 1.5)
        product = Term(f"{a} * {b} {{}} {{}}", (a, b), lambda c: c[a] * c[b], 1.5)
        yield from (total, product)
        for modulus in (2, 3, 4, 8):
            yield _residue(total, f"({a} + {b})", modulus)
            yield _residue(product, f"{a} * {b}", modulus)
            yield _residue(Term("", (a, b), lambda c: c[a] - c[b], 1.6), f"({a} - {b})", modulus)

    def ordered(a: str, b: str) -> Iterator[Term]:
        for k in (2, 3, 4, 8):
            yield Term(f"{a} {{}} {k} * {b}{{:+}}", (a, b), lambda c, k=k: c[a] - k * c[b], 1.6)  # type: ignore[misc]
        yield Term(f"{a} % {b} {{}} {{}}", (a, b), lambda c: c[a] % np.maximum(c[b], 1), 1.5)

    for a, b in itertools.islice(itertools.combinations(names, 2), _MOST_PAIRS):
        yield from itertools.chain(pair(a, b), ordered(a, b), ordered(b, a))
    if 2 < len(names) <= 4:
        volume = " * ".join(names) + " {} {}"
        yield Term(volume, tuple(names), lambda c: math.prod(c[name] for name in names), 1.8)


def _residue(term: Term, text: str, modulus: int) -> Term:
    cost = term.cost + 0.1 + min(modulus, 100) / 500
    return Term(f"{text} % {modulus} {{}} {{}}", term.dims, lambda c: term.value(c) % modulus, cost)


def _comparisons(term: Term, values: Any, failing: Any, unusual: float = 0.0) -> Iterator[tuple[Atom, Any]]:
    """Only where the share of failing points changes, or is all or none, can a constant matter."""
    seen, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    share = np.bincount(index, weights=failing, minlength=len(seen)) / counts
    steps = np.abs(np.diff(share))
    edges = [edge for edge in np.argsort(-steps, kind="stable")[:_MOST_EDGES] if steps[edge]]
    relation = len(term.dims) > 1
    for place in sorted({place for edge in edges for place in (edge, edge + 1)}):
        constant = int(seen[place])
        atom = Atom(term, "==", constant, term.cost + (_ODD_OFFSET if relation else 0.01) * (constant != 0))
        yield atom, atom.test(values)
    for edge in edges:
        # Halfway, so that probing both sides of the threshold halves the doubt about it.
        constant = int(seen[edge] + seen[edge + 1] - 1) // 2
        extra = _ODD_OFFSET * (relation and constant not in (0, -1)) + 0.5 * unusual
        atom = Atom(term, ">", constant, term.cost + 0.02 + extra)
        yield atom, atom.test(values)
