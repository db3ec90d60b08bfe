"""Learn the period in the sizes that a model takes, such as a detector's stride."""

from collections.abc import Callable

from everyshape.infer.layout import Period

# Where the model takes all of these moves from the example, it is taken to have no period. No two lie in the same
# quarter of a power of two, so a stride that lets a few sizes through still rejects one.
_SCATTERED_MOVES = (1, 5, 19, 47)
# Strides, patches and windows that models often have. The example's own size suggests others.
_USUAL = (2, 3, 4, 5, 6, 7, 8, 12, 14, 16, 28, 32, 56, 64, 128)
# For a quick model every period up to this is tried, and so is every size in the gap of one.
_LONGEST_IN_FULL = 128
_TRIED_IN_A_GAP = 4


def find_period(takes: Callable[[int], bool], size: int, step: int, is_quick: bool) -> Period | None:
    """None where the model takes every size, or no period says which. It `takes` a move of `step` from this size."""
    # At the end of a table only smaller sizes are left to ask about.
    sign = 1 if takes(step) or takes(2 * step) or not takes(-step) else -1
    if step == 1 and all(takes(move) for move in _SCATTERED_MOVES if move < 2 * size):
        return None
    below, above = _run_length(takes, -1, size), _run_length(takes, 1, max(size, _LONGEST_IN_FULL))
    ends = (size - below - 1, size - below, size, size + above, size + above + 1)
    lengths = {step, *_USUAL, *(n for end in ends for n in range(2, min(end, 2**16) + 1) if end % n == 0)}
    lengths |= set(range(2, _LONGEST_IN_FULL + 1)) if is_quick else set()
    periods = (Period(length, below, above) for length in sorted(lengths) if length > below + above + 1)
    return next(
        (each for each in periods if any(_repeats(takes, each, s, is_quick) for s in {1, sign})), None
    )


def _repeats(takes: Callable[[int], bool], period: Period, sign: int, is_quick: bool) -> bool:
    """Whether the example's run of sizes comes again one period away, with no size that is taken between the two."""
    length, below, above = period
    gap = range(above + 1, length - below)
    if not (is_quick and len(gap) <= _LONGEST_IN_FULL):
        gap = gap[:: len(gap) // _TRIED_IN_A_GAP + 1]
    between = [move if sign > 0 else move - length for move in (*gap, length - below - 1)]
    return all(takes(sign * length + move) for move in (0, -below, above)) and not any(map(takes, between))


def _run_length(takes: Callable[[int], bool], sign: int, most: int) -> int:
    """How many sizes in a row are taken on one side of the example, up to about `most`."""
    good, bad = 0, 1
    while bad <= most and takes(sign * bad):
        good, bad = bad, 2 * bad
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if takes(sign * middle) else (good, middle)
    return good
