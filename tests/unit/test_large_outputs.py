"""The parts of the comparison that spare a costly model its reruns."""

import numpy as np
import pytest

from everyshape.compare.suspects import own_rounding
from everyshape.compare.usual import UsualNoise
from everyshape.protocol.tensor import Tensor

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("anchors", [3000, 70_000])
def test_the_noise_of_boxes_excuses_nothing_in_the_scores_beside_them(anchors):
    def detections(count):
        return (RNG.uniform(0.5, 1, (1, 5, count)) * [[600], [600], [600], [600], [1]]).astype(np.float32)

    def rounded(array, share):
        return Tensor.of((array * (1 + share * RNG.standard_normal(array.shape))).astype(np.float32))

    example, exact = detections(3000), detections(anchors)
    usual = UsualNoise.measure(Tensor.of(example), [rounded(example, 1e-5) for _ in range(3)], True, False)
    got = rounded(exact, 3e-6)
    assert not len(usual.doubts(got, Tensor.of(exact), True, *own_rounding("float32")))
    got.array[0, 4, 1234] += 2e-3
    assert 4 * anchors + 1234 in usual.doubts(got, Tensor.of(exact), True, *own_rounding("float32"))


def test_the_copied_part_of_a_cache_does_not_hide_the_noise_of_the_rest():
    exact = RNG.uniform(1, 2, (2, 40, 8)).astype(np.float32)
    is_new = np.arange(40)[:, None] >= 30

    def rounded(share):
        return Tensor.of((exact * (1 + is_new * share * RNG.standard_normal(exact.shape))).astype(np.float32))

    usual = UsualNoise.measure(Tensor.of(exact), [rounded(1e-6) for _ in range(3)], True, False)
    assert not len(usual.doubts(rounded(1e-6), Tensor.of(exact), True, *own_rounding("float32")))
    assert len(usual.doubts(rounded(1e-4), Tensor.of(exact), True, *own_rounding("float32")))
