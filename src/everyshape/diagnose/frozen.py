"""The line at which the capture froze a Python branch, loop or number."""

from collections.abc import Iterator

from everyshape.diagnose.experiments import Experiments
from everyshape.protocol.errors import LibraryError
from everyshape.protocol.place import Place
from everyshape.protocol.tensor import Tensor
from everyshape.protocol.watcher import Conversion

_MOST_SUSPECTS = 12


def find_frozen(experiments: Experiments) -> Place | None:
    culprits = _culprits(experiments)
    if experiments.graph.exporter.traces:
        return next((culprit.place for culprit in culprits), None)
    # dynamo follows some numbers that the tracer freezes, though never a branch.
    guards = experiments.exporter().find_broken_guards(experiments.failing.inputs)
    first = None
    for place, value in culprits:
        if not guards or isinstance(value, bool) or Place(file=place.file, line=place.line) in guards:
            return place
        first = first or place
    return guards[0] if guards else first


def _culprits(experiments: Experiments) -> Iterator[Conversion]:
    """The conversions that spoil the answer when they alone keep their export-time value. Right models have others."""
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
            yield now.taken[key]
