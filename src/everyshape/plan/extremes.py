"""Differences at extreme values, which are told beside a pass and do not change it."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence

from everyshape.engine.answers import Answers
from everyshape.engine.graphs.base import Graph
from everyshape.engine.references.base import ReferenceLost
from everyshape.engine.runtime_session import Prober
from everyshape.plan.values import telling_shapes
from everyshape.results.result import Caveat, Replay
from everyshape.search.probe import Probe, Shape
from everyshape.search.recipes import HUGE_INTEGERS, LARGE_INTEGERS, Classes, extreme_classes
from everyshape.search.trials import Trials
from everyshape.spec.errors import InputError

# A caveat changes no verdict, so it may not hold one up for long.
_SECONDS = 60
# In multiplications: a shape is left out where one run takes more, so that it has about ten of them with their reruns.
_MOST_WORK = 1.5e10


def safe_classes(answers: Answers, classes: Classes) -> Classes:
    """The classes less huge integers, where an integer's value decides how much is allocated."""
    probes = [
        Probe(answers.example.probe.shape, answers.seed, values=v) for v in classes.get(LARGE_INTEGERS, ())
    ]
    grows = answers.is_sized_by_data or any(
        answers.at(probe).bytes > answers.example.bytes for probe in probes
    )
    return {name: values for name, values in classes.items() if not (grows and name == HUGE_INTEGERS)}


def find_caveats(prober: Prober, trials: Trials) -> tuple[list[Caveat], bool]:
    """The first failure in each class of extreme values, as far as a minute reaches; and whether that was all."""
    session, is_whole = prober.session, False
    answers, until = session.graph.answers, time.monotonic() + _SECONDS
    caveats: list[Caveat] = []
    answers.reruns_until = until
    try:
        with session.off_the_record(until), contextlib.suppress(TimeoutError):
            shapes = _shapes(session.graph, trials)
            for caveat in _caveats(prober, shapes):
                caveats.append(caveat)
            is_whole = bool(shapes) and not session.transient
    finally:
        answers.reruns_until = math.inf
    return caveats, is_whole


def _shapes(graph: Graph, trials: Trials) -> list[Shape]:
    """A few of those that have passed."""
    passed = [dict(shape) for shape, kind in trials.by_shape().items() if kind == "pass"]
    passed = [point for point in passed if point in graph.signature.domain] or passed
    example, smallest, middling, _ = telling_shapes(graph.signature, passed)
    points = [smallest, example, *([] if graph.answers.is_costly else [middling])]
    return list(dict.fromkeys(tuple(p.items()) for p in points if trials.estimate.at(p) <= _MOST_WORK))


def _caveats(prober: Prober, shapes: Sequence[Shape]) -> Iterator[Caveat]:
    session, graph = prober.session, prober.session.graph
    for name, each in safe_classes(graph.answers, extreme_classes(graph.signature)).items():
        for probe in (Probe(shape, graph.answers.seed, values=values) for shape in shapes for values in each):
            with contextlib.suppress(InputError, ReferenceLost):
                outcome = prober.attempt_one(graph.answers.at(probe))
                if session.transient:  # The machine may have been the cause, so there is one more try.
                    session.transient = False
                    outcome = prober.attempt_one(graph.answers.at(probe))
                if session.transient:
                    return
                if outcome.failed:
                    replay = Replay(seed=probe.seed, values={n: list(recipe) for n, recipe in probe.values})
                    yield Caveat(
                        values=name, message=outcome.message, counterexample=probe.sizes, replay=replay
                    )
                    break
