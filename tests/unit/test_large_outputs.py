"""The parts of the comparison that spare a costly model its reruns."""

import numpy as np
import pytest

from everyshape.compare.ranking import in_the_same_order
from everyshape.compare.suspects import own_rounding
from everyshape.compare.usual import UsualNoise
from everyshape.protocol.tensor import Tensor

RNG = np.random.default_rng(0)
SCORES = np.array([0.9, 0.8, 0.700001, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1], np.float32)
BOXES = RNG.uniform(0, 600, (10, 4)).astype(np.float32)


def arranged(order, scores):
    pairs = {"boxes": (BOXES[order], BOXES), "scores": (scores, SCORES)}
    pairs, _ = in_the_same_order({name: tuple(map(Tensor.of, pair)) for name, pair in pairs.items()})
    return [np.allclose(got.array, expected.array, atol=1e-5) for got, expected in pairs.values()]


@pytest.mark.parametrize(
    ("order", "scores", "result"),
    [
        ([0, 1, 3, 2, 4, 5, 6, 7, 8, 9], SCORES + 1e-6, [True, True]),
        ([1, 0, 2, 3, 4, 5, 6, 7, 8, 9], SCORES + 1e-6, [False, True]),
        ([0, 1, 2, 2, 4, 5, 6, 7, 8, 9], SCORES + 1e-6, [False, True]),
        (list(range(9, -1, -1)), SCORES[::-1], [True, False]),
    ],
    ids=["a near tie", "no tie", "a repeated row", "the wrong way round"],
)
def test_ranked_rows_may_swap_only_where_their_scores_nearly_tie(order, scores, result):
    assert arranged(order, scores) == result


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
