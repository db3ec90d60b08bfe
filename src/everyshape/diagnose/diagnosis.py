"""Add to a finding what can be worked out about it in the time allowed. The finding itself always stands."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from everyshape.diagnose.condition import find_condition, separates
from everyshape.diagnose.experiments import Experiments
from everyshape.diagnose.layer import find_layer
from everyshape.diagnose.place import NoPlace, find_place
from everyshape.diagnose.region import map_region
from everyshape.engine.oracle import EagerLost
from everyshape.engine.session import Examination
from everyshape.results.result import Blame, Layer, Result
from everyshape.search.trials import FAILURES
from everyshape.spec.errors import InputError
from everyshape.spec.registry import CASES
from everyshape.stacks.errors import HarnessBug, LibraryError, Unavailable, WorkerLost

_PACKAGE = Path(__file__).resolve().parents[1]
_TROUBLES = (NoPlace, LibraryError, WorkerLost, EagerLost, Unavailable, InputError, OSError)
_MOST_LISTED = 12
# A domain is tried whole where this many shapes a second would do it in the time allowed.
_SHAPES_A_SECOND = 40


def diagnose(exam: Examination, until: float | None = None) -> Result:
    """`until` is when the cell's share of a time budget ends."""
    settings = exam.lab.settings
    if not (settings.diagnose and exam.result.is_finding and exam.export and exam.oracle and exam.judge):
        return exam.result
    seconds = settings.diagnose
    if until is not None:
        seconds = min(seconds, max(until - time.monotonic(), (settings.budget or 0) / 4))
    experiments = Experiments(exam, exam.export, exam.oracle, exam.judge, time.monotonic() + seconds)
    with contextlib.closing(experiments):
        diagnosis = _Diagnosis(experiments)
        diagnosis.blame()
        if exam.loaded:
            diagnosis.delimit(int(_SHAPES_A_SECOND * settings.diagnose))
    return dataclasses.replace(exam.result, **diagnosis.fields, notes=[*exam.result.notes, *diagnosis.notes])


class _Diagnosis:
    def __init__(self, experiments: Experiments) -> None:
        self._experiments = experiments
        self.fields: dict[str, Any] = {}
        self.notes: list[str] = []

    def blame(self) -> None:
        layer: Layer = "unknown"
        place: dict[str, Any] = {}
        with self._trying("layer"):
            self._experiments.check_time()
            layer = find_layer(self._experiments)
        with self._trying("place"):
            self._experiments.check_time()
            place = dict(find_place(self._experiments, layer))
        file = place.get("file") and self._shortened(place["file"])
        self.fields["blame"] = Blame(
            layer=layer, node=place.get("node"), module=place.get("module"), file=file, line=place.get("line")
        )

    def delimit(self, most: int) -> None:
        experiments = self._experiments
        trials, failing = experiments.trials, experiments.failing.probe
        if trials is None:
            return
        with self._trying("condition"):
            trials.deadline = experiments.until
            constants = [
                *experiments.export.facts.get("constants", ()),
                *experiments.oracle.survey["constants"],
            ]
            found = find_condition(trials, failing, [n for n in constants if n > 1], most)
            # A picture is not worth much of a slow model's time.
            trials.deadline = time.monotonic() + (experiments.until - time.monotonic()) / 8
            self.fields["region"] = map_region(trials, failing, found.dims)
            if found.condition is None or separates(found.condition, trials):
                self.fields["condition"] = found.condition
                self.notes += [found.note] if found.note else []
            else:
                self.notes.append("no condition: the one that was proposed proved wrong at some shape")
        if passing := trials.passing_near(failing):
            self.fields["nearest_pass"] = passing[0].sizes
        if not self.fields.get("condition") and trials.signature.domain.dynamic:
            shapes = [dict(shape) for shape, kind in trials.by_shape().items() if kind in FAILURES]
            self.fields["failing_sizes"] = sorted(shapes, key=trials.signature.order)[:_MOST_LISTED]

    @contextlib.contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except _TROUBLES as trouble:
            late = time.monotonic() > self._experiments.until
            self.notes.append(f"no {what}: {'the time for diagnosis ran out' if late else trouble}")
        except HarnessBug as bug:
            self.notes.append(f"no {what}: a bug in everyshape: {str(bug).strip().splitlines()[-1]}")

    def _shortened(self, file: str) -> str:
        """A record must not hold this machine's paths."""
        path, subject = Path(file), self._experiments.cell.subject
        homes = [(CASES, "cases/"), (_PACKAGE, "everyshape/")]
        if "-packages/" in file and not path.is_relative_to(CASES):
            return file.rpartition("-packages/")[2]
        homes += [(Path.cwd(), ""), *([(subject.path.resolve().parent, "")] if subject.path else [])]
        for home, prefix in homes:
            if path.is_absolute() and path.resolve().is_relative_to(home.resolve()):
                return prefix + path.resolve().relative_to(home.resolve()).as_posix()
        return file
