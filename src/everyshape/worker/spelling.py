"""Write arithmetic on sizes in the spec language, which has only integers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

# Text can double with each operation, so an expression of more characters is dropped.
LONGEST = 400
# A float becomes the nearest fraction with at most this denominator, so that 0.333333333 is 1/3.
_LARGEST_DENOMINATOR = 10**6


class Ratio(NamedTuple):
    """A fraction of two expressions, since the spec language has only integers. `under` is taken to be positive."""

    over: str
    under: str = "1"

    @classmethod
    def of(cls, number: float) -> Ratio | None:
        if not math.isfinite(number):
            return None
        exact = Fraction(repr(number)).limit_denominator(_LARGEST_DENOMINATOR)
        return cls(f"({exact.numerator})", str(exact.denominator))


def _times(a: str, b: str) -> str:
    if b == "1":
        return a
    if a == "1":
        return b
    return f"({a} * {b})"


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

# The special method behind each of sympy's and torch's functions. One of several operands is applied in turn.
_METHODS = {
    "Add": "__add__",
    "Mul": "__mul__",
    **dict.fromkeys(["FloorDiv", "CleanDiv"], "__floordiv__"),
    **dict.fromkeys(["Mod", "PythonMod"], "__mod__"),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv", "TrueDiv"], "__truediv__"),
    **dict.fromkeys(["floor", "FloorToInt", "TruncToInt", "TruncToFloat"], "__floor__"),
    **dict.fromkeys(["ceiling", "CeilToInt"], "__ceil__"),
}
_RELATIONS = {sign: f"__{name}__" for name, sign in _COMPARISONS.items()}


def spell(term: Any, texts: Mapping[Any, str] | None = None) -> str | None:
    """A sympy term, or None where it has no spelling. `texts` has each symbol's; without them it is its name."""
    try:
        ratio = _ratio_of(term, texts)
    except KeyError:
        return None
    return ratio.over if ratio.under == "1" and len(ratio.over) <= LONGEST else None


def _ratio_of(term: Any, texts: Mapping[Any, str] | None) -> Ratio:
    """Raises KeyError."""
    if term.is_Symbol:
        return Ratio(str(term) if texts is None else f"({texts[term]})")
    if getattr(term, "is_Rational", False):
        return Ratio(f"({term.p})" if term.p < 0 else str(term.p), str(term.q))
    if getattr(term, "is_Float", False) and (ratio := Ratio.of(float(term))):
        return ratio
    if operands := _of_a_remainder(term):
        return SPELLINGS["__mod__"](*(_ratio_of(part, texts) for part in operands))
    kind, parts = type(term).__name__, [_ratio_of(part, texts) for part in term.args]
    if not parts or sum(len(part.over) + len(part.under) for part in parts) > LONGEST:
        raise KeyError(kind)
    if kind in ("ToFloat", "Identity"):
        return parts[0]
    if kind in ("Pow", "PowByNatural") and parts[1].over in ("2", "3") and parts[1].under == "1":
        return functools.reduce(SPELLINGS["__mul__"], [parts[0]] * int(parts[1].over))
    if kind in ("Min", "Max"):
        return functools.reduce(functools.partial(_picked, kind.lower()), parts)
    if kind in ("And", "Or"):
        return Ratio("(" + f" {kind.lower()} ".join(part.over for part in parts) + ")")
    if kind == "Not":
        return Ratio(f"(not {parts[0].over})")
    method = SPELLINGS[_RELATIONS[term.rel_op] if hasattr(term, "rel_op") else _METHODS[kind]]
    return method(parts[0]) if len(parts) == 1 else functools.reduce(method, parts)


def _of_a_remainder(term: Any) -> tuple[Any, ...]:
    """`n` and `k`, where the term is `n - k * (n // k)`."""
    for part in term.args if term.is_Add else ():
        factor, quotient = part.as_coeff_Mul()
        if type(quotient).__name__ == "FloorDiv" and quotient.args == (term - part, -factor):
            return tuple(quotient.args)
    return ()


def _picked(function: str, a: Ratio, b: Ratio) -> Ratio:
    return Ratio(
        f"{function}({_times(a.over, b.under)}, {_times(b.over, a.under)})", _times(a.under, b.under)
    )
