"""The interface of a reference."""

import abc
import contextlib
import functools
from collections.abc import Callable, Sequence

from everyshape.engine.cell import Cell
from everyshape.engine.dry_runs import DryRunner
from everyshape.engine.workspace import Workspace
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.graph import Artifact
from everyshape.protocol.reference import (
    DataReport,
    Fingerprint,
    Measure,
    ModelFacts,
    Perturbation,
    ReferenceOutputs,
    Rerun,
    Survey,
)
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.results.result import EAGER
from everyshape.search.probe import Probe
from everyshape.spec.domain import format_sizes


class ReferenceLost(Exception):
    """The reference itself crashed, hung or ran out of memory, which says nothing about the graph."""

    def __init__(self, loss: WorkerLost, sizes: dict[str, int] | None, name: str = EAGER) -> None:
        super().__init__(
            f"{name} {loss} "
            + ("while building the module" if sizes is None else f"at {format_sizes(sizes)}")
        )
        self.transient, self.sizes = loss.transient, sizes


class Reference(contextlib.AbstractContextManager["Reference"]):
    """What says which answer is right for a problem's inputs. It starts no process before `open`.

    Its methods raise WorkerLost where it dies on their inputs, and it then opens again by itself.
    """

    # Whether all inputs give the same answer twice if one does, as a graph's do.
    repeats_if_once = False

    def __init__(self, workspace: Workspace, cell: Cell) -> None:
        self.workspace, self.cell = workspace, cell

    def __exit__(self, *exception: object) -> None:
        """End whatever `open` started."""

    @property
    def name(self) -> str:
        """What messages call it."""
        return EAGER

    @property
    def checked_graph(self) -> Artifact | None:
        """The graph that it runs, where that is the very one that is checked."""
        return None

    @abc.abstractmethod
    def open(self) -> ModelFacts:
        """Get ready. Raises InputError where the model cannot be built, and ReferenceLost where that is its end."""

    def release(self) -> None:
        """Give its memory back until it is next asked."""

    def hand_on(self) -> None:
        """Leave what is open to the next reference of the same model, which then need not build it again."""

    @abc.abstractmethod
    def run(
        self, each: Sequence[Tensors], until: float | None = None, after: Tensors | None = None
    ) -> list[ReferenceOutputs | LibraryError]:
        """For each set of inputs, the right outputs, or the error with which it rejects them.

        `after` are the inputs of an earlier call, whose state may be lost.
        """

    def start_run(
        self, each: Sequence[Tensors], until: float, after: Tensors | None
    ) -> Callable[[], list[ReferenceOutputs | LibraryError]]:
        """`run`, in the background where that can be. The call that this gives waits for its end."""
        return functools.partial(self.run, each, until, after)

    def rerun(
        self,
        inputs: Tensors,
        perturbations: Sequence[Perturbation],
        preferred: Sequence[Tensor],
        one_pass: bool = False,
    ) -> list[Rerun]:
        """For each way to round, the outputs as other rounding could make them.

        With none, only own rounding is allowed.
        """
        return []

    def follow(self, inputs: Tensors) -> DataReport | None:
        """What the model does with these values, where that can be seen and it takes them."""
        return None

    def force(self, inputs: Tensors, test: str) -> Tensors | None:
        """The outputs with one of the branches that `follow` found taken the other way. None where that raises."""
        return None

    def measure(self, inputs: Tensors) -> Measure | None:
        """What a call costs, or None where it rejects the inputs."""
        return None

    def dry_runner(self, example: Tensors) -> DryRunner | None:
        """What makes dry runs of it, if anything can. The caller ends it."""
        return None

    def functions(self, inputs: Tensors) -> dict[str, list[str]]:
        """The torch functions that the model calls, each with the modes that it is given."""
        return {}

    def fingerprints(self) -> list[Fingerprint]:
        """Those of the weights that a right graph holds."""
        return []

    def complete(self, inputs: Tensors, probe: Probe) -> Tensors:
        """The inputs to use in place of those that were drawn."""
        return inputs

    @abc.abstractmethod
    def survey(self, inputs: Tensors) -> Survey:
        """What one call shows of the model. Raises LibraryError where it rejects the inputs."""
