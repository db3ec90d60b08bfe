"""The line at which the capture froze a Python branch, loop or number."""

from collections.abc import Iterator, Mapping
from typing import Any

from everyshape.diagnose.experiments import Experiments
from everyshape.stacks.errors import LibraryError

_MOST_SUSPECTS = 12


def find_frozen(experiments: Experiments) -> Mapping[str, Any] | None:
    culprits = _culprits(experiments)
    if experiments.export.exporter == "torchscript":
        return next((culprit["place"] for culprit in culprits), None)
    # dynamo follows some numbers that the tracer freezes, though never a branch.
    guards = [tuple(g) for g in experiments.call_exporter("broken_guards", inputs=experiments.failing.inputs)]
    first = None
    for culprit in culprits:
        place: Mapping[str, Any] = culprit["place"]
        if not guards or isinstance(culprit["value"], bool) or (place["file"], place["line"]) in guards:
            return place
        first = first or place
    return {"node": None, "module": None, "file": guards[0][0], "line": guards[0][1]} if guards else first


def _culprits(experiments: Experiments) -> Iterator[Mapping[str, Any]]:
    """Correct models convert sizes too. A culprit, when it alone keeps its export-time value, spoils the answer."""
    failing = experiments.failing
    try:
        then = experiments.watch("conversions", experiments.captured_at, frozen={})["taken"]
        now = experiments.watch("conversions", failing, frozen={})
    except LibraryError:
        return
    if experiments.judge(now["outputs"], failing).failed:
        return
    changed = [key for key, taken in now["taken"].items() if then.get(key, taken)["value"] != taken["value"]]
    # One of each line first: a line in a deep stack comes round once for every layer.
    lines = {tuple(now["taken"][key]["place"].values())[2:]: key for key in reversed(changed)}
    suspects = list(dict.fromkeys([*reversed(lines.values()), *changed]))[:_MOST_SUSPECTS]
    for key in sorted(suspects, key=changed.index):
        frozen = {key: then[key]["value"]}

        def run(frozen: Mapping[str, Any] = frozen) -> Any:
            return experiments.watch("conversions", failing, frozen=frozen)["outputs"]

        if experiments.judged(run, failing).failed:
            yield now["taken"][key]
