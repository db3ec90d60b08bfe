"""Detections are compared as a set."""

import numpy as np
import pytest

from everyshape.compare.rule import MOST_RERUNS, compare
from everyshape.protocol.reference import Rerun
from everyshape.protocol.tensor import Tensor

THRESHOLD = np.float32(0.25)
SCORES = np.array([0.9, 0.8, 0.7000001, 0.7, 0.6, 0.5, 0.4, 0.35, 0.3, 0.2500001, 0.2499999, 0.1], np.float32)
BOXES = np.random.default_rng(0).uniform(0, 600, (12, 4)).astype(np.float32)
LABELS = np.arange(12) % 3
KEPT = list(range(10))


def detections(rows, scores=SCORES, boxes=BOXES, labels=LABELS):
    return {
        "boxes": Tensor.of(boxes[rows]),
        "labels": Tensor.of(labels[rows]),
        "scores": Tensor.of(scores[rows]),
    }


class Detector:
    """Keeps the boxes above a threshold, the best first."""

    name, is_costly, affordable_reruns = "eager", False, MOST_RERUNS
    outputs = detections(KEPT)

    def reruns(self, preferred):
        rng = np.random.default_rng(0)
        while True:
            scores = (SCORES * (1 + 1e-6 * rng.uniform(-1, 1, 12))).astype(np.float32)
            rows = [row for row in np.argsort(-scores) if scores[row] > THRESHOLD]
            yield Rerun(detections(rows, scores), can_jump=True, orders=False)

    def usual_noise(self, name):
        return None

    def note_rounding(self, name, got, places):
        pass

    def is_sized_by_data(self):
        return True

    def check_repeatable(self):
        pass


def moved(array, place, by):
    array = array.copy()
    array[place] += by
    return array


TIED = moved(SCORES, 3, 2e-7)
CASES = {
    "the same": (detections(KEPT), "agree"),
    "a near tie in the other order": (detections([0, 1, 3, 2, *KEPT[4:]], TIED), "agree"),
    "one fewer on the threshold": (detections(KEPT[:-1]), "agree"),
    "one more on the threshold": (detections([*KEPT, 10], moved(SCORES, 10, 1.5e-7)), "agree"),
    "one fewer on the threshold, and a wrong box": (
        detections(KEPT[:-1], boxes=moved(BOXES, 2, 0.1)),
        "differ",
    ),
    "one fewer on the threshold, and a wrong class": (
        detections(KEPT[:-1], labels=moved(LABELS, 2, 1)),
        "differ",
    ),
    "two fewer, of which one is clear of the threshold": (detections(KEPT[:-2]), "differ"),
    "one more that is clear of the threshold": (detections([*KEPT[:-1], 11]), "differ"),
    "a good box lost, and one on the threshold gained": (detections([0, *KEPT[2:], 10]), "differ"),
    "another order with no tie": (detections([1, 0, *KEPT[2:]]), "differ"),
    "the wrong way round": (detections(KEPT[::-1]), "differ"),
    "a repeated row": (detections([0, 1, 2, 2, *KEPT[4:]]), "differ"),
    "a good box lost": (detections([0, *KEPT[2:]]), "differ"),
}


@pytest.mark.parametrize(("got", "verdict"), CASES.values(), ids=CASES)
def test_only_order_and_scores_on_the_threshold_may_differ(got, verdict):
    assert compare(list(got.values()), Detector()).verdict == verdict


def crowd(images, changed=(), rows=1):
    """Images with 100 detections each. In those that are `changed`, some rows have other boxes."""
    rng = np.random.default_rng(0)
    scores = np.broadcast_to(np.linspace(0.9, 0.3, 100)[:, None], (images, 100, 1))
    found = np.concatenate([rng.uniform(0, 600, (images, 100, 4)), scores], 2).astype(np.float32)
    found[list(changed), :rows, :4] += 50
    return Tensor.of(found)


@pytest.mark.parametrize(
    ("images", "changed", "rows", "verdict", "recurrences"),
    [
        (1, [0], 2, "differ", 2),
        (1, [0], 20, "differ", 0),
        (8, [3], 2, "untried", 0),
        (8, [3], 20, "differ", 0),
        (8, range(8), 2, "differ", 2),
    ],
)
def test_a_few_odd_rows_in_a_crowd_must_show_in_other_images_too(images, changed, rows, verdict, recurrences):
    class Crowded(Detector):
        outputs = {"0": crowd(images)}  # noqa: RUF012

        def reruns(self, preferred):
            return iter([Rerun(self.outputs, can_jump=True, orders=False)] * MOST_RERUNS)

    found = compare([crowd(images, changed, rows)], Crowded())
    assert (found.verdict, found.recurrences) == (verdict, recurrences)
