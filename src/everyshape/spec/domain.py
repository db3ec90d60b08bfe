"""The set of sizes that a module is declared to accept."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression, Range, Sizes, bounds

# The largest int32.
MAX_SIZE = 2**31 - 1
# More than real models have. It bounds the solver's work on bad input.
MAX_DIMS = 32
# The solver gives up after this many steps. More would find rarer points, and wait longer where there is none.
_SOLVER_STEPS = 100_000
# Steps times the nodes of the conditions, so that long conditions are given up on as quickly as short ones.
_SOLVER_WORK = 3_000_000
_RANGE = re.compile(r"([(\[]?)\s*(\d{1,20})\s*(?:(?:\.{2,3}|[-\u2013\u2026:,]|to)\s*(\d{1,20}))?\s*([)\]]?)")
_OPEN = re.compile(r"(\d{1,20})\s*\.\.")
_LIST = re.compile(r"\d{1,10}(?:\s*,\s*\d{1,10})+")
# Listed sizes become one condition, `h == 224 or h == 256`, which must fit in an expression's length.
_MAX_LISTED = 24


class _GaveUp(Exception):
    """The solver used up its steps."""


def listed_sizes(name: str, given: object) -> list[int] | None:
    """The sizes in a list such as `"224,256"`, or None where `given` is no list. In brackets, two are a range."""
    if not isinstance(given, str) or not _LIST.fullmatch(given.strip().replace("_", "")):
        return None
    words = [word.strip() for word in given.split(",")]
    if len(words) > _MAX_LISTED or any(word != "0" and word.startswith("0") for word in words):
        raise InputError(
            f"cannot read the sizes {given!r:.60} of dim {name!r}: list up to {_MAX_LISTED}, like 224,256, "
            "with no thousands separator"
        )
    return sorted({int(word) for word in words})


def parse_range(name: str, given: object) -> Range:
    """The lowest and highest size in `(4, 40)`, `"4..40"`, `"4-40"`, `"[4,41)"`, a list, or a fixed `32`.

    `"4.."` and `(4, None)` have no end, and give MAX_SIZE.
    """
    ends: Sequence[object] = ()
    if listed := listed_sizes(name, given):
        ends = [listed[0], listed[-1]]
    elif isinstance(given, str) and (open_ended := _OPEN.fullmatch(given.strip().replace("_", ""))):
        ends = [int(open_ended[1]), MAX_SIZE]
    elif isinstance(given, str):
        if match := _RANGE.fullmatch(given.strip().replace("_", "")):
            # Two round brackets are a Python tuple, which includes both ends. One of each is half-open.
            brackets = match[1] + match[4]
            first, last = int(match[2]), int(match[3] or match[2])
            if brackets == "(]":
                first += 1
            elif brackets == "[)":
                last -= 1
            ends = [first, last]
    elif isinstance(given, range) and given.step == 1:
        ends = [given.start, given.stop - 1]
    else:
        ends = given if isinstance(given, (tuple, list)) else [given, given]
        ends = [ends[0], MAX_SIZE] if len(ends) == 2 and ends[1] is None else ends
    sizes = [end.__index__() for end in ends if hasattr(end, "__index__") and not isinstance(end, bool)]
    if len(ends) != 2 or len(sizes) != 2:
        raise InputError(f"cannot read the range {given!r} of dim {name!r}: write 4..40, or 32 to fix it")
    low, high = sizes
    if low > high:
        raise InputError(f"the range {low}..{high} of dim {name!r} is backwards: write {high}..{low}")
    if low < 0 or high > MAX_SIZE:
        raise InputError(f"the range {low}..{high} of dim {name!r} must lie within 0..{MAX_SIZE}")
    return low, high


def format_range(low: int, high: int) -> str:
    if high == MAX_SIZE:
        return f"{low}.."
    return f"{low}..{high}" if high > low else str(low)


def format_sizes(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items()) or "the only shape"


class Domain:
    """Ranges of named sizes, without the points that break a condition."""

    def __init__(
        self, ranges: Mapping[str, Range], conditions: Sequence[Expression] = (), steps: int = _SOLVER_STEPS
    ) -> None:
        if len(ranges) > MAX_DIMS:
            raise InputError(f"there may be {MAX_DIMS} dims; here are {len(ranges)}")
        self.ranges = dict(ranges)
        self.conditions = tuple(conditions)
        nodes = sum(1 for condition in self.conditions for _ in ast.walk(condition.tree))
        self._steps = min(steps, _SOLVER_WORK // max(nodes, 1))
        self.dynamic = tuple(name for name, (low, high) in self.ranges.items() if low < high)
        self.lowest = {name: low for name, (low, _) in self.ranges.items()}
        self.highest = {name: high for name, (_, high) in self.ranges.items()}

    def __contains__(self, sizes: Sizes) -> bool:
        return (
            sizes.keys() == self.ranges.keys()
            and all(low <= sizes[name] <= high for name, (low, high) in self.ranges.items())
            and all(condition.holds(sizes) for condition in self.conditions)
        )

    def points(self, limit: int) -> list[dict[str, int]] | None:
        """Every point, or None where there may be more than `limit`."""
        try:
            found = list(itertools.islice(self._solve(self.ranges, self.lowest), limit + 1))
        except _GaveUp:
            return None
        return found if len(found) <= limit else None

    def nearest(self, wanted: Sizes, hold: Sequence[str] = ()) -> dict[str, int] | None:
        """A point close to `wanted` that keeps the sizes named in `hold`, or None where none is found."""
        if wanted in self:
            return {name: wanted[name] for name in self.ranges}
        if any(not self.ranges[name][0] <= wanted[name] <= self.ranges[name][1] for name in hold):
            return None
        box = {**self.ranges, **{name: (wanted[name], wanted[name]) for name in hold}}
        try:
            return next(self._solve(box, wanted), None)
        except _GaveUp:
            return None

    def _solve(self, start: Mapping[str, Range], toward: Sizes) -> Iterator[dict[str, int]]:
        """Halve ranges, the half nearer to `toward` first, and drop those where a condition can't hold."""
        boxes = [dict(start)]
        for _ in range(self._steps):
            if not boxes:
                return
            box = boxes.pop()
            if any(bounds(condition.tree, box) == (0, 0) for condition in self.conditions):
                continue
            name = next((name for name, (low, high) in box.items() if low < high), None)
            if name is None:
                point = {dim: low for dim, (low, _) in box.items()}
                if point in self:
                    yield point
                continue
            low, high = box[name]
            middle = (low + high) // 2
            halves = [{**box, name: (middle + 1, high)}, {**box, name: (low, middle)}]
            boxes.extend(halves if toward[name] <= middle else reversed(halves))
        raise _GaveUp
