"""Add to a finding what can be worked out about it in the time allowed. The finding itself always stands."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from everyshape.diagnose.condition import ConditionResult, find_condition, separates
from everyshape.diagnose.experiments import Experiments
from everyshape.diagnose.layer import find_layer
from everyshape.diagnose.mixing import Mixer, narrow_comparator
from everyshape.diagnose.place import NoPlace, find_place
from everyshape.diagnose.region import map_region
from everyshape.diagnose.thresholds import bears_out, find_thresholds
from everyshape.diagnose.tools import blamed_tool, on_earlier
from everyshape.engine.graphs.exports import GraphAfterTool
from everyshape.engine.references.base import ReferenceLost
from everyshape.events import Diagnosing, Found
from everyshape.protocol.errors import HarnessBug, LibraryError, Unavailable, WorkerLost
from everyshape.protocol.graph import WideNode
from everyshape.protocol.place import Place
from everyshape.results.result import Blame, Layer, Result
from everyshape.run.result import count_shapes
from everyshape.run.searching import LEAST_SHARE_OF_BUDGET, CellRun
from everyshape.search.trials import FAILURES, Stopped, Trials
from everyshape.sources.user_code import short_name
from everyshape.spec.errors import InputError

_TROUBLES = (NoPlace, LibraryError, WorkerLost, ReferenceLost, Unavailable, InputError, OSError)
_MOST_LISTED = 12
# A domain is tried whole where this many shapes a second would do it in the time allowed.
_SHAPES_A_SECOND = 40
# Of the time, which leaves some for the blame.
_SHARE_FOR_EDGES = 3 / 4
# In multiplications, where the model's work is known. A condition's reruns are limited by the time alone.
_WORK_FOR_A_CONDITION, _WORK_FOR_A_PICTURE = 6e11, 3e10

logger = logging.getLogger(__name__)


class Diagnosed(NamedTuple):
    """A result with its diagnosis, which is `whole` unless the clock, the machine or a bug cut it short."""

    result: Result
    whole: bool = True


def diagnose(run: CellRun, until: float | None = None) -> Diagnosed:
    """Diagnose a cell's finding, if it has one. `until` is when the cell's share of a time budget ends."""
    graph, result = run.graph, run.result
    if not (graph and run.comparisons and result.is_finding and graph.workspace.options.diagnosis_seconds):
        return Diagnosed(result)
    options, seconds = graph.workspace.options, graph.workspace.options.diagnosis_seconds
    if until is not None:
        seconds = min(seconds, max(until - time.monotonic(), (options.budget or 0) * LEAST_SHARE_OF_BUDGET))
    if result.is_firm:
        graph.workspace.emit(Found(str(run.cell.key), result.describe()))
    graph.workspace.emit(Diagnosing(str(run.cell.key)))
    with Experiments(run, graph, run.comparisons, time.monotonic() + seconds) as experiments:
        diagnosis = _Diagnosis(experiments)
        most = int(_SHAPES_A_SECOND * options.diagnosis_seconds)
        diagnosis.start_from_edges(most)
        diagnosis.blame()
        diagnosis.delimit(most)
    cut_short = (
        experiments.cut_short
        or (run.trials and run.trials.ran_out_of_time)
        or (run.session and run.session.transient)
    )
    is_late = time.monotonic() >= experiments.until
    result = dataclasses.replace(
        result,
        **diagnosis.fields,
        notes=[*result.notes, *diagnosis.notes],
        diagnosis_out_of_time=is_late,
    )
    return Diagnosed(result, whole=not (cut_short or is_late))


class _Diagnosis:
    """The fields and notes that the experiments add to a result."""

    def __init__(self, experiments: Experiments) -> None:
        self._experiments = experiments
        self.fields: dict[str, Any] = {}
        self.notes: list[str] = []
        self._condition: ConditionResult | None = None
        self._edge = Place()

    def start_from_edges(self, most: int) -> None:
        """Edges give a condition in few runs. A quick model with up to `most` shapes is tried whole instead."""
        experiments = self._experiments
        trials, far, failing = experiments.trials, experiments.run.far, experiments.failing.probe
        if not (trials and far and experiments.cell.problem.inputs.beyond) or experiments.graph.swapped:
            return
        is_slow = experiments.graph.answers.is_costly or failing.sizes not in trials.signature.domain
        if is_slow or trials.domain.points(most) is None:
            trials.deadline = time.monotonic() + (experiments.until - time.monotonic()) * _SHARE_FOR_EDGES
            with self._trying("condition"), trials.limited(_WORK_FOR_A_CONDITION, counts_reruns=False):
                if found := find_thresholds(trials, failing, far.edges.found, may_bisect=is_slow):
                    self._condition, self._edge = found

    def blame(self) -> None:
        experiments, source = self._experiments, self._experiments.graph.before_tools
        if self._blames_rounding():
            return None
        if source is experiments.graph:
            return self._blame_within(experiments)
        self.fields["blame"] = Blame(layer="unknown", node=None, module=None, file=None, line=None)
        with self._trying("layer"):
            if experiments.result.transient:
                return None
            if (tool := blamed_tool(experiments)) is None:
                self.notes.append("the graph has its fault before any tool has run")
                with on_earlier(experiments, source) as earlier:
                    return self._blame_within(earlier)
            self._locate(experiments, "later-step")
            self.fields["blame"]["step"] = tool
        return None

    def _blames_rounding(self) -> bool:
        """Name the first node that cannot be narrow, where the graph would be right in float32."""
        experiments, graph = self._experiments, self._experiments.graph
        layer: Layer = "later-step" if graph.before_later_steps or graph is not graph.before_tools else "file"
        if not experiments.compare.comparator.reduced:
            layer = "runtime" if experiments.runtime.with_tf32 else "translation"
        place, is_rounding = Place(), experiments.is_of_second_run
        comparator = None if is_rounding and experiments.runtime.with_tf32 else narrow_comparator(experiments)
        if comparator and experiments.result.stage in (None, "run") and not experiments.result.transient:
            with self._trying("place"), Mixer(experiments, comparator) as mixer:
                if (unit := mixer.first_harmful(experiments.failing)) is not None:
                    is_rounding = True
                    self.notes.append(mixer.harm_at(unit, experiments.failing))
                    place = mixer.places([unit])[0] if isinstance(unit, WideNode) else place
        if is_rounding:
            self._set_blame(layer, place)
            if isinstance(graph, GraphAfterTool):
                self.fields["blame"]["step"] = graph.narrowing_tool.name
        return is_rounding

    def _blame_within(self, experiments: Experiments) -> None:
        """Cells that share a graph and a fault share its blame: that of an export holds for every runtime."""
        graph, result, told = experiments.graph, experiments.result, len(self.notes)
        fault = None if graph.failure else (experiments.runtime.name, result.verdict)
        known = graph.blamed
        if (key := (fault, experiments.failing.probe)) not in known:
            layer: Layer = "unknown"
            with self._trying("layer"):
                experiments.check_time()
                layer = find_layer(experiments, self.notes)
            self._locate(experiments, layer)
            if not (experiments.cut_short or result.transient) and time.monotonic() < experiments.until:
                known[key] = dict(self.fields), self.notes[told:]
        else:
            self.fields.update(known[key][0])
            self.notes += known[key][1]

    def _locate(self, experiments: Experiments, layer: Layer) -> None:
        place = Place()
        with self._trying("place"):
            experiments.check_time()
            place, self.fields["operation"], note = find_place(experiments, layer)
            self.notes += [note] if note else []
        if not place.file and self._edge.file:
            place = place._replace(file=self._edge.file, line=self._edge.line)
        self._set_blame(layer, place)

    def _set_blame(self, layer: Layer, place: Place) -> None:
        file = place.file and short_name(place.file, self._experiments.cell.problem.path)
        self.fields["blame"] = Blame(
            layer=layer, node=place.node, module=place.module, file=file, line=place.line
        )

    def delimit(self, most: int) -> None:
        experiments = self._experiments
        trials, failing = experiments.trials, experiments.failing.probe
        if trials is None or experiments.graph.swapped:
            return
        with self._trying("condition"):
            trials.deadline = experiments.until
            constants = [
                *experiments.graph.guards.constants,
                *experiments.graph.answers.survey.constants,
            ]
            with trials.limited(_WORK_FOR_A_CONDITION, counts_reruns=False):
                found = self._condition or find_condition(
                    trials, failing, [n for n in constants if n > 1], most
                )
            # A picture is not worth much of a slow model's time.
            trials.deadline = time.monotonic() + (experiments.until - time.monotonic()) / 8
            with trials.limited(_WORK_FOR_A_PICTURE):
                self.fields["region"] = map_region(trials, failing, found.dims)
            if found.condition is None or self._stands(found.condition, trials):
                self.fields["condition"] = found.condition
                self.notes += [found.note] if found.note else []
            else:
                self.notes.append("no condition: the one that was proposed proved wrong at some shape")
        # The counts, the list and the picture all come from the same trials.
        self.fields["shapes"] = {**(experiments.result.shapes or {}), **count_shapes(trials.by_shape())}
        self.fields.update(experiments.run.reach())
        passing = trials.passing_near(failing)
        self.fields["nearest_pass"] = passing[0].sizes if passing else None
        if not self.fields.get("condition") and trials.signature.domain.dynamic:
            shapes = [dict(shape) for shape, kind in trials.by_shape().items() if kind in FAILURES]
            self.fields["failing_sizes"] = sorted(shapes, key=trials.signature.order)[:_MOST_LISTED]

    def _stands(self, condition: str, trials: Trials) -> bool:
        """Whether the shapes of the picture agree with it too."""
        failing, trials.deadline = self._experiments.failing.probe, self._experiments.until
        with contextlib.suppress(Stopped):
            return (bears_out if self._condition else separates)(condition, trials, failing)
        return False

    @contextlib.contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except _TROUBLES as trouble:
            self._experiments.cut_short |= getattr(
                trouble, "transient", isinstance(trouble, (Unavailable, OSError))
            )
            late = time.monotonic() > self._experiments.until
            self.notes.append(f"no {what}: {'the time for diagnosis ran out' if late else trouble}")
        except HarnessBug as bug:
            # The finding is true whatever became of its diagnosis, so it must not be lost.
            logger.warning("%s", bug)
            self._experiments.cut_short = True
            self.notes.append(f"no {what}: a bug in everyshape: {str(bug).strip().splitlines()[-1]}")
