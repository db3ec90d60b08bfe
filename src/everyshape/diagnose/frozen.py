"""The line at which the capture froze a Python branch, loop or number."""

from collections.abc import Iterator
from typing import NamedTuple

from everyshape.diagnose.experiments import Experiments
from everyshape.protocol.errors import LibraryError
from everyshape.protocol.place import Place
from everyshape.protocol.tensor import Tensor
from everyshape.protocol.watcher import Conversion
from everyshape.wording import some_of

_MOST_SUSPECTS = 12
# Numbers of one input that fit into a note.
_MOST_SHOWN = 8


class Frozen(NamedTuple):
    """A place, and where that takes a value of the inputs, what the capture kept of it in `words`."""

    place: Place
    words: str | None = None


def find_frozen(experiments: Experiments) -> Frozen | None:
    # dynamo follows some numbers that the tracer freezes, though never a branch.
    traces = experiments.graph.exporter.traces
    guards = [] if traces else experiments.exporter().find_broken_guards(experiments.failing.inputs)
    first = None
    for then, (place, value) in _culprits(experiments):
        frozen = Frozen(place, _in_words(experiments, place, then, value))
        if not guards or isinstance(value, bool) or Place(file=place.file, line=place.line) in guards:
            return frozen
        first = first or frozen
    return Frozen(guards[0]) if guards else first


def _in_words(experiments: Experiments, place: Place, then: object, now: object) -> str | None:
    failing = experiments.failing
    report = experiments.graph.answers.follow(failing.probe)
    tests = [test for test in report.tests.values() if test.kind != "threshold"] if report else []
    # A Python number among the arguments is taken before any line of the model runs.
    tests = [test for test in tests if (test.place.file, test.place.line) == (place.file, place.line)] or [
        test
        for test in tests
        if not test.place.file and failing.inputs[test.sources[0]].array.tolist() == now
    ]
    names = sorted({name for test in tests for name in test.sources})
    if not names:
        return None
    small = [name for name in names if failing.inputs[name].array.size <= _MOST_SHOWN]
    given = ", ".join(f"{name}={_shown(failing.inputs[name].array.tolist())}" for name in small)
    return (
        f"that line {'branches on' if isinstance(now, bool) else 'takes a number from'} {some_of(names)}. "
        f"The export keeps the example's {_shown(then)}, and it is {_shown(now)} for {given or 'these inputs'}"
    )


def _shown(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value[:_MOST_SHOWN]))}{', ...' * (len(value) > _MOST_SHOWN)}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _culprits(experiments: Experiments) -> Iterator[tuple[object, Conversion]]:
    """The conversions that spoil the answer when they alone keep their export-time value, each after that value."""
    failing = experiments.failing
    try:
        then = experiments.watcher().conversions(experiments.captured_at().inputs).taken
        now = experiments.watcher().conversions(failing.inputs)
    except LibraryError:
        return
    if experiments.compare(now.outputs, failing).failed:
        return
    changed = [key for key, taken in now.taken.items() if then.get(key, taken).value != taken.value]
    # One of each line first: a line in a deep stack comes round once for every layer.
    lines = {(now.taken[key].place.file, now.taken[key].place.line): key for key in reversed(changed)}
    suspects = list(dict.fromkeys([*reversed(lines.values()), *changed]))[:_MOST_SUSPECTS]
    for key in sorted(suspects, key=changed.index):

        def run(key: str = key) -> list[Tensor]:
            return experiments.watcher().conversions(failing.inputs, {key: then[key].value}).outputs

        if experiments.judged(run, failing).failed:
            yield then[key].value, now.taken[key]
