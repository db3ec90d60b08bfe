"""Arithmetic on sizes that may divide, spelled in the spec language, which has only whole numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple


class Ratio(NamedTuple):
    """One expression `over` another, which is taken to be positive."""

    over: str
    under: str = "1"

    @classmethod
    def of(cls, number: float) -> Ratio | None:
        if not math.isfinite(number):
            return None
        exact = Fraction(repr(number)).limit_denominator(10**6)
        return cls(f"({exact.numerator})", str(exact.denominator))


def _times(a: str, b: str) -> str:
    return a if b == "1" else b if a == "1" else f"({a} * {b})"


def _crossed(sign: str, keeps_scale: bool) -> Callable[[Ratio, Ratio], Ratio]:
    """An operator on two ratios that are brought to one denominator."""

    def spell(a: Ratio, b: Ratio) -> Ratio:
        over = f"({_times(a.over, b.under)} {sign} {_times(b.over, a.under)})"
        return Ratio(over, _times(a.under, b.under) if keeps_scale else "1")

    return spell


def _swapped(spell: Callable[[Ratio, Ratio], Ratio]) -> Callable[[Ratio, Ratio], Ratio]:
    return lambda a, b: spell(b, a)


def _floor(a: Ratio) -> Ratio:
    return a if a.under == "1" else Ratio(f"({a.over} // {a.under})")


_ARITHMETIC: dict[str, Callable[[Ratio, Ratio], Ratio]] = {
    "add": _crossed("+", keeps_scale=True),
    "sub": _crossed("-", keeps_scale=True),
    "mod": _crossed("%", keeps_scale=True),
    "floordiv": _crossed("//", keeps_scale=False),
    "mul": lambda a, b: Ratio(_times(a.over, b.over), _times(a.under, b.under)),
    "truediv": lambda a, b: Ratio(_times(a.over, b.under), _times(a.under, b.over)),
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

# By the name of the special method.
SPELLINGS: dict[str, Callable[..., Ratio]] = {
    **{f"__{name}__": spell for name, spell in _ARITHMETIC.items()},
    **{f"__r{name}__": _swapped(spell) for name, spell in _ARITHMETIC.items()},
    **{f"__{name}__": _crossed(sign, keeps_scale=False) for name, sign in _COMPARISONS.items()},
    "__neg__": lambda a: Ratio(f"(0 - {a.over})", a.under),
    "__floor__": _floor,
    "__trunc__": _floor,
    "__ceil__": lambda a: _floor(Ratio(f"({a.over} + {a.under} - 1)", a.under)),
}
