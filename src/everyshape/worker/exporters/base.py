"""What every exporter shares. A worker exports once, because exports leak state into the next."""

from __future__ import annotations

import abc
import contextlib
import logging
import pickle
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from everyshape.internals.torch import default_opset, intercepting
from everyshape.protocol.exporter import ExportCall, SizeGuards
from everyshape.protocol.place import Place
from everyshape.protocol.repair import LOGGER, Change, Exported
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.sources.base import ModelSpec
from everyshape.sources.user_code import users_traceback
from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression
from everyshape.worker.errors import as_library_error, library_call
from everyshape.worker.model import BuiltModel
from everyshape.worker.noise import FixedNoise
from everyshape.worker.server import rare_collections
from everyshape.worker.trees import from_torch
from everyshape.worker.weights import weights_digest


class ExporterService(abc.ABC):
    """One way of calling `torch.onnx.export`."""

    lowest_default_opset = 1

    @classmethod
    @abc.abstractmethod
    def trial_options(cls) -> dict[str, Any]:
        """The keyword arguments with which to export one linear layer."""

    @abc.abstractmethod
    def write(self, path: str, optimize: bool, with_sources: bool) -> SizeGuards:
        """Export `self.module` with the inputs `self.example`, at `self.opset`."""

    @abc.abstractmethod
    def capture(self) -> Callable[..., Any]:
        """The captured program."""

    @abc.abstractmethod
    def describe_arguments(self) -> str:
        """The keyword arguments that declare the dynamic axes, as Python source for a reproducer."""

    def exportable(self, plain: bool) -> torch.nn.Module:
        return self.model.exportable(plain)

    @classmethod
    def warm_up(cls) -> None:
        """Export once in a fork server to trigger lazy imports, without starting threads or CUDA."""
        torch.set_num_threads(1)
        # dynamo saves the state of CUDA's generator wherever there is a GPU, and so starts CUDA.
        with mock.patch.object(torch.cuda, "is_available", lambda: False):  # noqa: PT008
            cls._export_a_linear_layer()

    @classmethod
    def _export_a_linear_layer(cls) -> None:
        with tempfile.TemporaryDirectory() as folder, library_call():
            module, example = torch.nn.Linear(2, 2).eval(), (torch.zeros(3, 2),)
            torch.onnx.export(module, example, str(Path(folder, "trial.onnx")), **cls.trial_options())

    def try_exporter(self) -> None:
        """Export one linear layer, to tell a broken exporter from a model that it cannot export."""
        self._export_a_linear_layer()

    def open(
        self, model: ModelSpec, inputs: Tensors, plain: bool, opset: int | None, threads: int
    ) -> ExportCall:
        """Build the model, to export it with these inputs. An `opset` of None is the exporter's default."""
        torch.set_num_threads(threads)
        self.model = BuiltModel(model)
        self.module, self.example = self.exportable(plain), inputs
        self.opset = opset or max(self.lowest_default_opset, default_opset())
        return ExportCall(self.opset, self.describe_arguments(), weights_digest(self.model.original))

    def write_graph(self, path: str, optimize: bool = True, with_sources: bool = False) -> SizeGuards:
        """Export to `path`, perhaps without the exporter's optimiser, or with a stack trace on every node."""
        assumptions = self.write(path, optimize, with_sources)
        if self.model.patch is not None:
            _apply_patch(self.model.patch, path)
        return assumptions

    def run_lines(self, lines: str, path: str, options: str | None = None) -> Exported:
        """Run Python `lines` that export the open exporter's `model`, with its `example`, to `path`.

        With a pickle of the `options` of a script's call, they may also call `your_export()` to repeat that.
        """
        names = {"model": self.module, "example": self.model.leaves(self.example)}
        return _run_lines(lines, path, options, self.model, names)

    def check_capture(self) -> None:
        """Capture the model as the exporter does, and stop before any translation to ONNX."""
        self.capture()

    def run_captured(self, inputs: Tensors) -> list[Tensor]:
        """Run the captured program."""
        leaves, program = self.model.leaves(inputs), self.capture()
        drawing = intercepting(FixedNoise(())) if self.model.draws else contextlib.nullcontext()
        with drawing, library_call(), torch.no_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            returned = program(*leaves)
        return [from_torch(leaf) for leaf in self.model.outputs(returned).values()]

    def find_broken_guards(self, inputs: Tensors) -> list[Place]:
        """The lines of the model behind the guards that these inputs break. A trace has no guards."""
        return []

    def is_dynamic(self, axis: Expression) -> bool:
        return not axis.names.isdisjoint(self.model.signature.domain.dynamic)

    def dynamic_axes(self) -> dict[str, dict[int, str]]:
        """A name for each dynamic axis. Equal expressions share one, and no others do."""
        names: dict[str, str] = {}

        def name_of(axis: Expression) -> str:
            text = "".join(axis.text.split())
            plain = re.sub(r"\W+", "_", text)
            return names.setdefault(text, text if text.isidentifier() else f"dim{len(names)}_{plain}")

        axes = {
            name: {index: name_of(axis) for index, axis in enumerate(tensor.shape) if self.is_dynamic(axis)}
            for name, tensor in self.model.signature.inputs.items()
        }
        return {name: named for name, named in axes.items() if named}


def _apply_patch(patch: Callable[[Any], Any], path: str) -> None:
    import onnx

    graph = onnx.load(path)
    try:
        patched = patch(graph)
    except Exception as error:
        raise InputError(f"the graph patch raised an error:\n{users_traceback(error)}") from None
    onnx.save(graph if patched is None else patched, path)


def _run_lines(
    lines: str, path: str, options: str | None, model: BuiltModel, names: dict[str, Any]
) -> Exported:
    """Run a repair, and collect what its remedies change. An error fails only this repair."""
    changes: list[Change] = []

    def collect(record: logging.LogRecord) -> bool:
        changes.extend(each for each in record.args or () if isinstance(each, Change))
        return False

    def your_export() -> None:
        assert model.given_call is not None
        args, kwargs = model.given_call.filled({}, model.constants)
        given = pickle.loads(Path(str(options)).read_bytes())
        # A last dict stands for the keywords under either exporter.
        keywords = [kwargs] if kwargs or (args and isinstance(args[-1], dict)) else []
        torch.onnx.export(model.original, (*args, *keywords), path, **given)

    logger = logging.getLogger(LOGGER)
    logger.setLevel(logging.INFO)
    logger.addFilter(collect)
    try:
        with rare_collections():
            exec(lines, {**names, "torch": torch, "path": path, "your_export": your_export})
    except Exception as error:
        logging.getLogger(__name__).warning("the repair's lines raised", exc_info=error)
        return Exported(changes, as_library_error(error))
    return Exported(changes, None)
