"""The cells of one subject on one torch, which share eager's answers and each export."""

import contextlib
import dataclasses
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from everyshape.engine.cell import Cell
from everyshape.engine.dims import compare_dims, match_inputs
from everyshape.engine.export import Export, parent_of
from everyshape.engine.judge import Judge
from everyshape.engine.lab import Lab
from everyshape.engine.loaded import Loaded
from everyshape.engine.oracle import TORCH_PARENT, EagerLost, Oracle
from everyshape.engine.verdict import verdict
from everyshape.results.result import Result
from everyshape.search.aim import breaking
from everyshape.search.cover import Hints, Point
from everyshape.search.probe import Probe
from everyshape.search.run import cover_share, search
from everyshape.search.trials import Trials
from everyshape.spec.domain import format_sizes
from everyshape.spec.errors import InputError
from everyshape.stacks.catalog import RUNTIMES
from everyshape.stacks.errors import LibraryError, Unavailable, WorkerLost
from everyshape.stacks.interpreters import Interpreter

FIRST_DYNAMO = "2.5"
_FIRST_NEEDING_ONNX = "2.0"
# The host, eager and the runtime each hold the inputs, and one of them holds a copy.
_COPIES = 4
_LARGE_BYTES = 2**30


@dataclass
class Examination:
    """A result, and whatever is still alive of the experiment behind it."""

    lab: Lab
    cell: Cell
    result: Result
    oracle: Oracle | None = None
    export: Export | None = None
    judge: Judge | None = None
    loaded: Loaded | None = None
    trials: Trials | None = None
    hints: Hints | None = None


def at_least(version: str, least: str) -> bool:
    try:
        return Version(version).release >= Version(least).release
    except InvalidVersion:
        return True


def check_memory(cell: Cell, cap: int) -> None:
    """Refuse before anything is allocated."""
    signature = cell.subject.case.signature
    largest = signature.domain.nearest(signature.domain.highest) or signature.example
    if signature.bytes_at(largest) * _COPIES > cap:
        raise InputError(
            f"at {format_sizes(largest)} the inputs take {signature.bytes_at(largest) / 2**30:.3g} GiB, and "
            f"{_COPIES} copies would pass the memory cap of {cap / 2**30:.3g} GiB: narrow the ranges, or raise --memory"
        )


class Session:
    """Examine cells in order of variant, exporter and opset: only the latest export is kept."""

    def __init__(self, lab: Lab, identify: bool = False) -> None:
        self._lab, self._identify = lab, identify
        self._oracle: Oracle | None = None
        self._export: Export | None = None
        self._export_key: object = None
        self._by_graph: dict[str, Result] = {}

    def close(self) -> None:
        for part in (self._export, self._oracle):
            if part:
                part.close()

    def oracle(self, cell: Cell) -> Oracle:
        if self._oracle is None:
            trains = RUNTIMES[cell.target.runtime].trains
            self._oracle = Oracle(self._lab, cell.subject, self._lab.torch_of(cell), trains, self._identify)
        return self._oracle

    @contextlib.contextmanager
    def examine(
        self, cell: Cell, replay: Sequence[Probe] = (), until: float | None = None
    ) -> Iterator[Examination]:
        """`until`, on the clock of time.monotonic, is when the search should end."""
        exam = Examination(self._lab, cell, cell.result("skip"))
        known: dict[str, Any] = {}
        try:
            try:
                known["versions"] = self._lab.versions(cell)
                known["torch"] = known["versions"]["torch"]
                result = self._examine(exam, replay, until)
            except Unavailable as reason:
                result = cell.result(
                    "skip", message=str(reason).replace(str(Path.home()), "~"), transient=True
                )
            except InputError as error:
                result = cell.result("invalid", message=str(error))
            except EagerLost as loss:
                result = cell.result(
                    "invalid", message=str(loss), counterexample=loss.sizes, transient=loss.transient
                )
            if exam.export:
                known.update(opset=exam.export.opset, example=exam.export.signature.example)
            exam.result = dataclasses.replace(result, **known)
            yield exam
        finally:
            if exam.loaded:
                exam.loaded.close()

    def _examine(self, exam: Examination, replay: Sequence[Probe], until: float | None) -> Result:
        lab, cell = self._lab, exam.cell
        torch, runtime = lab.torch_of(cell), RUNTIMES[cell.target.runtime]
        if need := _unmet_need(cell, torch):
            return cell.result("skip", message=need)
        check_memory(cell, lab.settings.memory)
        for parent in {TORCH_PARENT, parent_of(cell.target.exporter or "torchscript")}:
            lab.workers.prepare(torch, parent)
        lab.require_runtime(runtime)

        oracle = exam.oracle = self.oracle(cell)
        export = exam.export = self._export_for(cell, oracle)
        exam.judge = Judge(cell.subject.case, export.example, lab.settings.rtol, lab.settings.atol)
        if export.failure:
            return _failure(cell, "export", export.failure, f"the {export.exporter} exporter")
        if runtime.trains:
            return self._search(
                exam, {name: name for name in export.signature.inputs}, Hints(), replay, until
            )

        names = match_inputs(export.signature, export.graph, given_by_user=cell.subject.onnx is not None)
        dims = compare_dims(export.signature, export.graph, names, export.facts.get("ranges"))
        constants = [*oracle.survey["constants"], *(n for n in export.facts.get("constants", ()) if n > 1)]
        hints = Hints(dims.bounds, constants, self._aim(oracle, export))
        same = json.dumps(
            [export.graph["digest"], runtime.name, export.signature.example, repr((hints, replay))]
        )
        if same in self._by_graph:
            return dataclasses.replace(
                self._by_graph[same], variant=cell.variant, exporter=cell.target.exporter
            )
        result = self._search(exam, names, hints, replay, until)
        graph_dims = {ours: export.graph["inputs"][theirs]["dims"] or [] for theirs, ours in names.items()}
        result = dataclasses.replace(result, notes=[*dims.notes, *result.notes], graph_dims=graph_dims)
        if result.status == "pass":
            self._by_graph[same] = result
        return result

    def _aim(self, oracle: Oracle, export: Export) -> list[Point]:
        """Where the export is likeliest to be wrong. A search that tries every shape needs no aim."""
        domain, settings = export.signature.domain, self._lab.settings
        if settings.budget is None and domain.points(cover_share(settings.shapes)) is not None:
            return []
        unguarded = breaking(domain, export.signature.example, export.facts.get("guards", ()))
        # Tracing the module takes a second copy of its weights.
        return [*unguarded, *(oracle.other_paths if oracle.facts["weight_bytes"] < _LARGE_BYTES else ())]

    def _export_for(self, cell: Cell, oracle: Oracle) -> Export:
        key = (cell.variant, cell.target.exporter, cell.target.opset)
        if self._export is None or key != self._export_key:
            if self._export:
                self._export.close()
            self._export_key = None
            self._export = Export(self._lab, cell, oracle)
            self._export.make()
            self._export_key = key
        return self._export

    def _search(
        self,
        exam: Examination,
        names: dict[str, str],
        hints: Hints,
        replay: Sequence[Probe],
        until: float | None,
    ) -> Result:
        cell, oracle, export, judge, settings = (
            exam.cell,
            exam.oracle,
            exam.export,
            exam.judge,
            self._lab.settings,
        )
        assert oracle is not None
        assert export is not None
        assert judge is not None
        runtime = RUNTIMES[cell.target.runtime]
        outputs = export.graph["outputs"] if cell.subject.onnx else ()
        loaded = exam.loaded = Loaded(self._lab, runtime, export.path, names, export.example, outputs)
        try:
            facts = loaded.load()
        except (LibraryError, WorkerLost) as failure:
            return _failure(cell, "load", failure, runtime.name)
        if "skip" in facts:
            return cell.result("skip", message=facts["skip"], provider_share=facts.get("provider_share"))

        trials = exam.trials = Trials(export.signature, lambda probes: loaded.attempt(probes, oracle, judge))
        exam.hints = hints
        # A slow export must not leave the search with no time at all.
        seconds = None if until is None else max(until - time.monotonic(), (settings.budget or 0) / 4)
        searched = search(trials, settings.shapes, settings.seed, hints, replay, seconds)
        status, details = verdict(trials, searched)
        details["notes"] = [*facts.get("notes", ()), *details["notes"]]
        if status == "mismatch":
            oracle.answer(searched.failures[0]).check_repeatable()
        return cell.result(
            status, provider_share=facts.get("provider_share"), transient=loaded.transient, **details
        )


def _failure(cell: Cell, stage: str, failure: LibraryError | WorkerLost, who: str) -> Result:
    if isinstance(failure, WorkerLost):
        return cell.result("fail", stage=stage, message=f"{who} {failure}", transient=failure.transient)
    return cell.result("fail", stage=failure.details.get("stage", stage), message=str(failure))


def _unmet_need(cell: Cell, torch: Interpreter) -> str | None:
    case, exporter = cell.subject.case, cell.target.exporter
    if case.min_torch and not at_least(torch.torch, case.min_torch):
        return f"the case needs torch {case.min_torch} or later"
    needs = list(case.requires)
    if exporter and exporter != "torchscript":
        if not at_least(torch.torch, FIRST_DYNAMO):
            return f"the dynamo exporter needs torch {FIRST_DYNAMO} or later"
        needs.append("onnxscript")
    patched = cell.variant in case.variants and case.variants[cell.variant].patch is not None
    if exporter and (patched or at_least(torch.torch, _FIRST_NEEDING_ONNX)):
        needs.append("onnx")
    missing = [need for need in needs if not torch.meets(need)]
    return (
        f"this needs {' and '.join(missing)} beside torch: pip install {' '.join(missing)}"
        if missing
        else None
    )
