"""Dry runs: what a model and a graph do at some sizes, found out without their values."""

import abc
import contextlib
from collections.abc import Mapping
from concurrent import futures
from dataclasses import replace
from pathlib import Path

from everyshape.engine.cell import Cell
from everyshape.engine.workspace import Workspace
from everyshape.processes.services import GraphDryRunService, ModelDryRunService
from everyshape.processes.worker import Worker
from everyshape.protocol.dry_run import MOST_KNOWN_ELEMENTS, Blank, DryInputs, DryRun, SizeTest
from everyshape.protocol.errors import LibraryError, Unavailable, WorkerLost
from everyshape.protocol.tensor import Tensors
from everyshape.search.probe import Probe, Shape, make_dry_inputs
from everyshape.spec.expression import Sizes
from everyshape.spec.signature import Signature

# A dry run is a help, so none of these ends a check. What it could not show is left out of the reach.
_TROUBLES = (LibraryError, WorkerLost, Unavailable)


def blanked(inputs: Tensors | DryInputs, most_known: int = MOST_KNOWN_ELEMENTS) -> DryInputs:
    """The inputs of a dry run. Scalars and small ones of integers keep their values, as lengths and masks must."""
    return {
        name: Blank(each.dtype, each.array.shape)
        if not isinstance(each, Blank) and each.array.ndim and (each.is_float or each.array.size > most_known)
        else each
        for name, each in inputs.items()
    }


class DryRunner(contextlib.AbstractContextManager["DryRunner"]):
    """A worker for dry runs. It starts when it is first asked, and again after an exit."""

    @abc.abstractmethod
    def run(self, inputs: DryInputs, most_known: int = MOST_KNOWN_ELEMENTS) -> DryRun:
        """An empty one where nothing could be found out. Tensors of over `most_known` elements lose their values."""

    def find_tests(self, sizes: Mapping[str, int]) -> list[SizeTest] | None:
        """The tests on sizes that hold on the path at these. None where no symbolic run could be made."""
        return None


class DryRuns(contextlib.AbstractContextManager["DryRuns"]):
    """The dry runs of a reference at any sizes, each made once. An exit ends the worker, and keeps the answers."""

    def __init__(self, runner: DryRunner, signature: Signature, seed: int) -> None:
        self._runner, self._signature, self._seed = runner, signature, seed
        self._runs: dict[tuple[Shape, int], DryRun] = {}
        self._tests: dict[Shape, list[SizeTest] | None] = {}
        self._ahead: futures.Future[None] | None = None

    def __exit__(self, *exception: object) -> None:
        if self._ahead:
            futures.wait([self._ahead])
        self._runner.__exit__(None, None, None)

    def look_ahead(self, start: Sizes) -> None:
        """Begin the first dry run and the first symbolic run, which take one core, while the graph is made."""

        def both() -> None:
            self._run(self._signature.example, MOST_KNOWN_ELEMENTS)
            self._tests[tuple(start.items())] = self._runner.find_tests(start)

        helper = futures.ThreadPoolExecutor(1)
        self._ahead = helper.submit(both)
        helper.shutdown(wait=False)

    def run(self, sizes: Sizes, most_known: int) -> DryRun:
        if self._ahead:
            self._ahead.result()
        return self._run(sizes, most_known)

    def tests(self, sizes: Sizes) -> list[SizeTest] | None:
        if self._ahead:
            self._ahead.result()
        if (key := tuple(sizes.items())) not in self._tests:
            self._tests[key] = self._runner.find_tests(sizes)
        return self._tests[key]

    def _run(self, sizes: Sizes, most_known: int) -> DryRun:
        if (key := (tuple(sizes.items()), most_known)) not in self._runs:
            inputs = make_dry_inputs(self._signature, Probe.at(sizes, self._seed), most_known)
            self._runs[key] = self._runner.run(inputs, most_known)
        return self._runs[key]


class ModelDryRunner(DryRunner):
    """A torch model on fake tensors. Whatever depends on data comes out as it does for the `example`."""

    def __init__(self, workspace: Workspace, cell: Cell, example: Tensors) -> None:
        self._workspace, self._cell, self._example = workspace, cell, example
        self._worker: Worker[ModelDryRunService] | None = None
        self._is_usable = True

    def __exit__(self, *exception: object) -> None:
        if self._worker:
            self._worker.close()

    def run(self, inputs: DryInputs, most_known: int = MOST_KNOWN_ELEMENTS) -> DryRun:
        with contextlib.suppress(*_TROUBLES):
            return self._run(self._service(), blanked(inputs, most_known), most_known)
        return DryRun()

    def find_tests(self, sizes: Mapping[str, int]) -> list[SizeTest] | None:
        with contextlib.suppress(*_TROUBLES):
            return self._service().find_tests(dict(sizes))
        return None

    def _run(self, service: ModelDryRunService, inputs: DryInputs, most_known: int) -> DryRun:
        if (run := service.dry_run(inputs, most_known)).needs_example:
            service.learn_example(self._example)
            return service.dry_run(inputs, most_known)
        return run

    def _service(self) -> ModelDryRunService:
        workspace, cell = self._workspace, self._cell
        if self._is_usable and (self._worker is None or not self._worker.alive):
            self._is_usable = False
            workspace.workers.warm_up(workspace.torch_of(cell), cell.preload, "dry_run")
            self._worker = workspace.workers.start(workspace.torch_of(cell), "dry_run", cell.preload)
            if self._worker.service.open(cell.problem.model_spec(), workspace.threads):
                # A first call also runs lazy imports and fills caches, which are no part of the model's path.
                self._run(self._worker.service, blanked(self._example), MOST_KNOWN_ELEMENTS)
                self._is_usable = True
        if not self._is_usable or self._worker is None:
            raise Unavailable("the model does not run on fake tensors")
        return self._worker.service


class GraphDryRunner(DryRunner):
    """A graph. `inputs` and `outputs` have our name for each of its own, and `fixed` are its other inputs."""

    def __init__(
        self,
        workspace: Workspace,
        path: Path,
        inputs: Mapping[str, str],
        outputs: Mapping[str, str | None],
        fixed: Tensors | None = None,
    ) -> None:
        self._workspace, self._path = workspace, path
        self._inputs, self._outputs, self._fixed = inputs, outputs, fixed or {}
        self._worker: Worker[GraphDryRunService] | None = None

    def __exit__(self, *exception: object) -> None:
        if self._worker:
            self._worker.close()

    def run(self, inputs: DryInputs, most_known: int = MOST_KNOWN_ELEMENTS) -> DryRun:
        workspace, given = self._workspace, blanked(inputs, most_known)
        with contextlib.suppress(*_TROUBLES):
            if self._worker is None or not self._worker.alive:
                self._worker = workspace.start_graph_worker("graph_dry_run")
                self._worker.service.open(str(self._path))
            fed = {**{theirs: given[ours] for theirs, ours in self._inputs.items()}, **self._fixed}
            run = self._worker.service.dry_run(fed)
            shapes = {ours: shape for name, shape in run.shapes.items() if (ours := self._outputs.get(name))}
            return replace(run, shapes=shapes)
        return DryRun()
