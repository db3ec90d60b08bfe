"""The elements of one output whose error is too large to accept at once, and which of them reruns explain."""

from typing import Any

import numpy as np

from everyshape.compare.usual import most_strays, typical_size
from everyshape.protocol.reference import MARGIN, Rerun
from everyshape.protocol.tensor import Tensor, epsilon_of

# Every float may be off by this many eps of itself, and by this many of the smallest steps of its dtype.
_OWN_STEPS = 4
_SUBNORMAL_STEPS = 2
# The terms that cancel in a small result are taken to be up to this many times the output's typical size.
_TERM_SIZES = 8
_SINGLE = epsilon_of("float32")
# An error above this many eps of an element is more than a few roundings give, so the model may be random.
_ROUNDING_STEPS = 64
# An error is gross where it is the first number of times that of half the digits, in the second share of the elements.
_GROSS_TIMES, _GROSS_SHARE = 8, 1 / 4
# A continuous model's error that is this far beyond what any suspect is allowed cannot be noise.
_HOPELESS = 50
# After this many reruns the allowances grow little, so only errors close to theirs are followed further.
# A higher number would give fewer false mismatches, and make each true one slower.
_PATIENCE = 24
# From then on, an error is close if it is within this many times its allowance.
_CLOSE_FACTOR = 2
# Up to this many elements may be unexplained by chance, and are worth more reruns.
_CROWD = 32
# Where this share of the suspects have moved, but far less than their error, the error is not noise.
_MOVED_TOO_LITTLE_SHARE = 1 / 4
# With this many jumps that were each seen once, there are more valid answers than reruns can list.
_MANY_JUMPS = 4
# Noise lies too densely for that. It shows as this many different jumps, which are also this share of all that were
# seen. So many equally likely choices would leave about four alone.
_DENSE_JUMPS, _DENSE_SHARE = 12, 3 / 8
# Such an element may then be off by this many times its longest jump.
_JUMP_REACH = 2
# Jumps that are apart by this share of the longest are different ones, however noisy the element is.
_FINEST_SHARE = 64
# Two values are the same choice if they are within this share of the smallest jump.
_SAME_CHOICE_SHARE = 1 / 8
# More suspects than this make each rerun slow to take in, so a sample stands for them.
_MOST_FOLLOWED = 1 << 16
# Of more than this, only the worst among each few neighbours is taken up at all.
_MOST_TAKEN_UP = 1 << 20
# Where this share of the suspects is still left, reruns are explaining too few to be worth following all.
_UNEXPLAINED_SHARE = 0.9
# float16's smallest subnormal number, and float64's smallest normal one.
_SMALLEST_STEP = {"float16": 2.0**-24, "float64": 2.0**-1022}
# Runtimes flush subnormal numbers to zero.
_SMALLEST_NORMAL = 2.0**-126


def own_rounding(dtype: str) -> tuple[float, float]:
    """The relative and the absolute error that an element may have from being stored in this dtype."""
    return _OWN_STEPS * epsilon_of(dtype), _SUBNORMAL_STEPS * _SMALLEST_STEP.get(dtype, _SMALLEST_NORMAL)


class Suspects:
    """Some elements of one output, by their flat `places`. Each is dropped once a rerun explains it.

    A movement explains an error of up to four times its size. A jump, as when a tie goes the other way, explains
    only the value that it led to.
    """

    def __init__(self, name: str, got: Tensor, expected: Tensor, places: Any) -> None:
        self._is_float = expected.is_float
        self._typical = typical_size(expected.array) if self._is_float else 0.0
        # How many elements each one stands for, where only a sample is followed.
        self.stands_for = len(places) // _MOST_TAKEN_UP + 1 if self._is_float else 1
        if self.stands_for > 1:
            places = _worst_of_each(self.stands_for, places, got, expected, self._typical)
        self.name, self.got, self.expected, self.places = name, got, expected, places
        self.ties, self._at_first = 0, len(places)
        kind = np.float64 if self._is_float else expected.array.dtype
        self._ours, self._theirs = (t.array.reshape(-1)[places].astype(kind) for t in (got, expected))
        self.errors = distance(self._ours, self._theirs)
        self._size = np.zeros(len(places))
        self.allowed = np.zeros(len(places))
        if self._is_float:
            magnitudes = np.nan_to_num(np.abs(self._theirs), nan=0, posinf=0)
            self._size = np.maximum(magnitudes, self._typical)
            relative, absolute = own_rounding(expected.dtype)
            self.allowed = relative * magnitudes + absolute
        self._own = self.allowed
        self._jumps: list[Any] = []
        self._rows_differ = not self._is_float and _each_row_differs(expected.array)
        self._orders = False
        self._largest_explained, self._most_jumped = 0.0, 0

    def __len__(self) -> int:
        return len(self.places)

    def may_be_random(self) -> bool:
        """Whether an error is too large for rounding alone, so that randomness could pass for noise."""
        if not self._is_float:
            return True
        return bool((self.errors > _ROUNDING_STEPS * epsilon_of(self.expected.dtype) * self._size).any())

    def is_gross(self) -> bool:
        """Whether a large share of the output is off by far more than rounding gives, and no tie has moved as much."""
        if self._most_jumped > self._at_first * _GROSS_SHARE:
            return False
        far = self.errors > _GROSS_TIMES * epsilon_of(self.expected.dtype) ** 0.5 * self._size
        return self._is_float and far.sum() * self.stands_for > self.expected.array.size * _GROSS_SHARE

    def may_be_pinned(self) -> bool:
        """Whether the few that are left may only seem to stand still, at a clamp or in a cancellation."""
        return self._is_float and 0 < len(self) <= _CROWD and bool((self.allowed <= MARGIN * self._own).any())

    def is_hopeless(self, reruns: int) -> bool:
        """Whether more reruns of a continuous model cannot explain them all: too many are left, or one is too large."""
        if not len(self):
            return False
        if reruns >= _PATIENCE // 2 and len(self) > max(_CROWD, self.expected.array.size / reruns):
            return True
        moved_far_less = (self.allowed > self._own) & (self.errors > MARGIN * self.allowed)
        if moved_far_less.sum() > max(_CROWD, self._at_first * _MOVED_TOO_LITTLE_SHARE):
            return True
        if reruns >= _PATIENCE:
            beyond = self.errors / self.allowed
            far_count = (beyond > _CLOSE_FACTOR).sum()
            return bool(beyond.max() > _CLOSE_FACTOR * MARGIN or far_count > most_strays(self.expected))
        # A difference that cancels moves in steps, so it can stand still for a while, as others like it have moved.
        may_yet_move = self.errors <= np.maximum(
            _HOPELESS * self._largest_movement(), self._largest_explained
        )
        return bool(np.where(may_yet_move, 0, self.errors).max() > _HOPELESS * self.allowed.max())

    def fits(self, rerun: Rerun) -> bool:
        return (
            self.name in rerun.outputs and rerun.outputs[self.name].array.shape == self.expected.array.shape
        )

    def see(self, rerun: Rerun) -> None:
        """Take in one rerun, and drop the elements that it explains."""
        self._orders |= rerun.orders
        if not self.fits(rerun):
            return
        tensor = rerun.outputs[self.name]
        self._rows_differ = self._rows_differ and _each_row_differs(tensor.array)
        if not len(self):
            return
        values = tensor.array.reshape(-1)[self.places].astype(self._theirs.dtype)
        moved = distance(values, self._theirs)
        # A jump stands clear of the movements so far. Without that gap, the model is only ill-conditioned.
        is_far = moved > np.maximum(self._largest_movement(), self.allowed)
        jumped = is_far & (rerun.can_jump or not self._is_float) | np.isinf(moved)
        explained = MARGIN / rerun.strength * np.where(jumped, 0, moved)
        self.allowed = np.maximum(self.allowed, self._own + explained)
        within = self.errors <= self.allowed
        chosen = jumped & (distance(values, self._ours) <= self._nearness())
        if self._is_float:
            # Where rounding decides whether eager has a number at all, a finite result is valid too.
            chosen |= ~np.isfinite(self._theirs) & np.isfinite(values) & np.isfinite(self._ours)
        self._most_jumped = max(self._most_jumped, int(jumped.sum()))
        if jumped.any():
            self._jumps.append(np.where(jumped, values, np.nan))
        self.ties += int((chosen & ~within).sum()) * self.stands_for
        small = within & (self._size <= _TERM_SIZES * self._typical)
        self._largest_explained = self.errors[small].max(initial=self._largest_explained)
        self._keep(~(within | chosen))

    def excuse_strays(self) -> None:
        """Drop the last few float32 or float64 elements, if each is within the margin of what it is allowed."""
        reach = self._own + MARGIN * (self.allowed - self._own)
        if len(self) * self.stands_for <= most_strays(self.expected) and (self.errors <= reach).all():
            self._keep(np.zeros(len(self), bool))

    def thin_out(self, can_jump: bool) -> None:
        """Follow only a sample where very many are left that ties may explain, or that a rerun did nothing for."""
        if len(self) > _MOST_FOLLOWED and (can_jump or len(self) > _UNEXPLAINED_SHARE * self._at_first):
            # An odd step does not line up with axes of even size.
            step = (len(self) // _MOST_FOLLOWED + 1) | 1
            sample = np.zeros(len(self), bool)
            sample[::step] = sample[np.argmax(self.errors)] = True
            self.stands_for *= step
            self._at_first //= step
            self._keep(sample)

    def excuse_the_countless(self) -> None:
        """Drop the elements that many ties feed, as after a quantiser, if they lie among the values seen."""
        # An index that a tie could give has been tried, since the graph's own were preferred.
        if not (len(self) and self._jumps) or (self._orders and not self._is_float):
            return
        jumps = np.sort(np.array(self._jumps, np.float64), 0)
        with np.errstate(all="ignore"):
            reach = np.where(np.isfinite(jumps), np.abs(jumps - self._theirs), 0).max(0)
            nearness = np.minimum(self._nearness(), reach / _FINEST_SHARE)
            apart = ~(np.diff(jumps, axis=0, prepend=np.nan, append=np.nan) <= nearness)
            alone = (apart[:-1] & apart[1:] & np.isfinite(jumps)).sum(0)
            different = (np.diff(np.floor(jumps / nearness), axis=0) > 0).sum(0)
        is_dense = different >= max(_DENSE_JUMPS, _DENSE_SHARE * len(jumps))
        countless = ((alone >= _MANY_JUMPS) | is_dense) & (self.errors <= _JUMP_REACH * reach)
        self.ties += int(countless.sum()) * self.stands_for
        self._keep(~countless)

    def repeats_a_choice(self) -> bool:
        """Whether a row holds one index twice, each a valid choice alone, where a sort gives each only once."""
        return self._orders and self._rows_differ and not _each_row_differs(self.got.array)

    def _largest_movement(self) -> Any:
        """Beyond this, a change is a jump. In 16 bits, the rounding of terms that cancel comes near a small result."""
        epsilon = epsilon_of(self.expected.dtype)
        terms = _TERM_SIZES * self._typical if epsilon > _SINGLE else 0.0
        return epsilon**0.5 * np.maximum(self._size, terms)

    def _nearness(self) -> Any:
        """How close two values are that count as the same choice."""
        return np.maximum(
            self.allowed, epsilon_of(self.expected.dtype) ** 0.5 * _SAME_CHOICE_SHARE * self._size
        )

    def _keep(self, which: Any) -> None:
        for name in ("places", "errors", "allowed", "_own", "_ours", "_theirs", "_size"):
            setattr(self, name, getattr(self, name)[which])
        self._jumps = [jump[which] for jump in self._jumps]


def _worst_of_each(count: int, places: Any, got: Tensor, expected: Tensor, typical: float) -> Any:
    """Of each `count` places in a row, the one whose error is the largest beside its size."""
    groups = np.pad(places, (0, -len(places) % count), "edge").reshape(-1, count)
    ours, theirs = (tensor.array.reshape(-1)[groups] for tensor in (got, expected))
    with np.errstate(all="ignore"):
        worst = np.argmax(np.abs(ours - theirs) / np.maximum(np.abs(theirs), typical), 1)
    return groups[np.arange(len(groups)), worst]


def distance(a: Any, b: Any) -> Any:
    """How far apart each pair is. It is infinite where only one is NaN, and at least 1 for different integers."""
    with np.errstate(all="ignore"):
        gap = np.abs(np.subtract(a, b, dtype=np.float64))
    if a.dtype.kind != "f":
        return np.where(a == b, 0.0, np.maximum(gap, 1))
    if not np.isnan(gap).any():
        return gap
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, np.where(np.isnan(gap), np.inf, gap))


def _each_row_differs(array: Any) -> bool:
    return array.ndim > 0 and bool(np.diff(np.sort(array.astype(np.int64), -1), axis=-1).all())
