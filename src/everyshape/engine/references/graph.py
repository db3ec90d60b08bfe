"""A graph as the reference: another one, or the graph that is checked itself, without the runtime's optimiser."""

import contextlib
import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from everyshape.engine.dry_runs import DryRunner, GraphDryRunner
from everyshape.engine.graphs.files import copy_graph, describe_file
from everyshape.engine.references.base import Reference
from everyshape.processes.services import RuntimeService
from everyshape.processes.worker import Worker
from everyshape.protocol.dry_run import transfer_work
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.graph import Artifact
from everyshape.protocol.reference import (
    CoarseRounding,
    DataReport,
    Fingerprint,
    Lookup,
    Measure,
    ModelFacts,
    Perturbation,
    ReferenceOutputs,
    Rerun,
    Survey,
)
from everyshape.protocol.runtime import GraphOutputs
from everyshape.protocol.tensor import Tensor, Tensors, guess_work
from everyshape.sources.graph_file import GraphModel
from everyshape.spec.errors import InputError
from everyshape.spec.names import as_path
from everyshape.spec.runtime_names import DEFAULT_RUNTIME
from everyshape.stacks.catalog import RUNTIMES

# Beside a threshold, the movement that the jitter shows will serve for a tie.
_THRESHOLDS = frozenset(
    {
        "Less",
        "LessOrEqual",
        "Greater",
        "GreaterOrEqual",
        "Equal",
        "Floor",
        "Ceil",
        "Round",
        "Sign",
        "Mod",
        "Cast",
    }
)
# The samples of a signal that count as equally noisy.
_NEIGHBOURS = 32
# The floats of a sound or an image that it makes, which cost about as much as one token that it reads.
_OUTPUTS_A_TOKEN = 64


def input_paths(graph: Artifact) -> dict[str, str]:
    """Our path for each input of a graph that has no model to name them."""
    paths: dict[str, str] = {}
    for name in graph.inputs:
        paths[name] = as_path(name)
        while list(paths.values()).count(paths[name]) > 1:
            paths[name] += "_"
    return paths


def _as_noisy_as_its_neighbours(moved: Tensor, exact: Tensor) -> Tensor:
    """In a long signal, some sample always lies in the tail of its own noise, and would cost every rerun."""
    if not moved.is_float or moved.array.shape != exact.array.shape or exact.array.shape[-1] < _NEIGHBOURS**2:
        return moved
    with np.errstate(all="ignore"):
        movement = np.nan_to_num(np.abs(moved.array - exact.array), posinf=0)
    starts = np.arange(0, movement.shape[-1], _NEIGHBOURS)
    largest = np.maximum.reduceat(movement, starts, -1).repeat(_NEIGHBOURS, -1)[..., : movement.shape[-1]]
    return Tensor(moved.dtype, exact.array + largest)


class GraphReference(Reference):
    """The graph of a `GraphModel` on onnxruntime's CPU provider, unoptimised.

    Where it is the graph that is checked, its errors put no input outside the domain: it then answers with no outputs.
    """

    repeats_if_once = True

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    @property
    def name(self) -> str:
        return "the unoptimised graph" if self._source.is_own_reference else Path(self._source.path).name

    @property
    def checked_graph(self) -> Artifact | None:
        return self.artifact if self._source.is_own_reference else None

    def open(self) -> ModelFacts:
        self._resources = contextlib.ExitStack()
        self._workers: dict[Path, Worker[RuntimeService]] = {}
        self._jittered: dict[CoarseRounding | None, Path] = {}
        self._latest: tuple[Tensors | None, Tensors | LibraryError | None] = None, None
        self.artifact = describe_file(self.workspace, Path(self._source.path))
        folder = self.workspace.new_folder()
        self._resources.callback(shutil.rmtree, folder, ignore_errors=True)
        self._path = copy_graph(Path(self._source.path), self.artifact, folder)
        if self.artifact.random_nodes:
            self.workspace.graphs.fix_random_nodes(str(self._path))
        self._paths = input_paths(self.artifact)
        self._load_error: LibraryError | WorkerLost | None = None
        try:
            self._worker(self._path)
        except (LibraryError, WorkerLost) as error:
            if not self._source.is_own_reference:
                raise InputError(
                    f"{self.name} does not load, so it cannot be the reference: {error}"
                ) from None
            self._load_error = error
        return ModelFacts(self.artifact.digest, 4 * self.artifact.weight_count, False, follows_operators=True)

    def run(
        self, each: Sequence[Tensors], until: float | None = None, after: Tensors | None = None
    ) -> list[ReferenceOutputs | LibraryError]:
        replies = self._run(self._path, each, until)
        self._latest = each[-1], replies[-1]
        nothing = ReferenceOutputs({}) if self._source.is_own_reference else None
        return [
            (nothing or reply) if isinstance(reply, LibraryError) else ReferenceOutputs(reply)
            for reply in replies
        ]

    def rerun(
        self,
        inputs: Tensors,
        perturbations: Sequence[Perturbation],
        preferred: Sequence[Tensor],
        one_pass: bool = False,
    ) -> list[Rerun]:
        coarse = perturbations[0].coarse
        if coarse not in self._jittered:
            self._jittered[coarse] = self._path.with_name(f"jittered-{len(self._jittered)}-{self._path.name}")
            self.workspace.graphs.jitter(str(self._path), str(self._jittered[coarse]), coarse)
        can_jump = self.artifact.breaks_ties
        replies = [
            r
            for r in self._run(self._jittered[coarse], [inputs] * len(perturbations))
            if not isinstance(r, LibraryError)
        ]
        if coarse:
            can_jump |= not _THRESHOLDS.isdisjoint(self.artifact.operators)
            return [Rerun(reply, can_jump, False) for reply in replies]
        signals = [name for name in self.artifact.outputs if self._is_signal(name)]
        if signals and not can_jump and self._latest[0] is not inputs:
            self.run([inputs])
        exact = self._latest[1] if signals and not can_jump else None
        if isinstance(exact, dict):
            for reply, name in itertools.product(replies, signals):
                if name in reply:
                    reply[name] = _as_noisy_as_its_neighbours(reply[name], exact[name])
        return [Rerun(reply, can_jump, False) for reply in replies]

    def follow(self, inputs: Tensors) -> DataReport | None:
        if self.measure(inputs) is None:
            return None
        lookups = [Lookup(self._paths[name], rows) for name, rows in self.artifact.tables.items()]
        sources = {
            name: frozenset(map(self._paths.__getitem__, own)) for name, own in self.artifact.sources.items()
        }
        return DataReport({}, lookups, 0, self.artifact.is_sized_by_data, sources)

    def measure(self, inputs: Tensors) -> Measure | None:
        (outputs,) = self._run(self._path, [inputs])
        if isinstance(outputs, LibraryError):
            return None
        signals = [tensor.array.size for name, tensor in outputs.items() if self._is_signal(name)]
        weights = self.artifact.weight_count
        work = max(guess_work(weights, inputs), weights * max(signals, default=0) / _OUTPUTS_A_TOKEN)
        is_finite = not any(np.isnan(tensor.array).any() for tensor in outputs.values())
        return Measure(
            work + transfer_work([*inputs.values(), *outputs.values()]), self.artifact.precision, is_finite
        )

    def dry_runner(self, example: Tensors) -> DryRunner | None:
        return GraphDryRunner(
            self.workspace, self._path, self._paths, {name: name for name in self.artifact.outputs}
        )

    def fingerprints(self) -> list[Fingerprint]:
        return self.workspace.graphs.fingerprint(str(self._path))

    def survey(self, inputs: Tensors) -> Survey:
        return Survey(True, True, sorted(size for size in self.artifact.weight_sizes if size > 1))

    @property
    def _source(self) -> GraphModel:
        assert isinstance(self.cell.problem.model, GraphModel)
        return self.cell.problem.model

    def _is_signal(self, output: str) -> bool:
        """Whether an output's last axis is dynamic, as that of a sound or an image is."""
        return not isinstance((self.artifact.output_dims.get(output) or [0])[-1], int)

    def _worker(self, path: Path) -> Worker[RuntimeService]:
        if path not in self._workers or not self._workers[path].alive:
            worker = self.workspace.start_runtime(RUNTIMES[DEFAULT_RUNTIME], optimize=False)
            self._resources.enter_context(worker).service.load_graph(str(path), {})
            self._workers[path] = worker
        return self._workers[path]

    def _run(
        self, path: Path, each: Sequence[Tensors], until: float | None = None
    ) -> Sequence[Tensors | LibraryError]:
        fed = [{name: inputs[ours] for name, ours in self._paths.items()} for inputs in each]
        try:
            if self._load_error:
                raise LibraryError(str(self._load_error))
            replies = self._worker(path).each(lambda runtime, inputs: runtime.run_graph(inputs), fed, until)
        except (LibraryError, WorkerLost) as error:
            # The runtime under trial will meet the same crash, and it is counted there.
            if isinstance(error, WorkerLost) and (error.transient or len(each) > 1):
                raise
            return [LibraryError(str(error))] * len(each)
        return [reply if isinstance(reply, LibraryError) else self._named(reply) for reply in replies]

    def _named(self, got: GraphOutputs) -> Tensors:
        return {
            name if len(leaves) == 1 else f"{name}[{index}]": leaf
            for name, leaves in zip(self.artifact.outputs, got, strict=True)
            for index, leaf in enumerate(leaves)
        }
