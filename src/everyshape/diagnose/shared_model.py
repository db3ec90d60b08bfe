"""The copy of a pickled model that may go into a reproducer."""

import contextlib
import dataclasses
import mmap
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from everyshape.engine.answers import Answer
from everyshape.engine.graphs.base import Graph
from everyshape.engine.references.eager import EagerReference
from everyshape.protocol.errors import HarnessBug, LibraryError, WorkerLost
from everyshape.results.private import homes, secrets
from everyshape.sources.base import ModelSpec
from everyshape.sources.live import LiveModel
from everyshape.spec.errors import InputError

_SERVICE = "minimal_copy"


class NotShareable(Exception):
    """Why no copy of the model can go into a reproducer."""


class SharedModel(NamedTuple):
    """A pickle with only what `forward` reads, and the names under which it holds any `texts`."""

    path: Path
    texts: list[str]


def shareable_copy(graph: Graph, source: LiveModel, failing: Answer) -> SharedModel:
    """The copy has been seen to give the same answer, and the same export, in a fresh process. Raises NotShareable."""
    workspace, cell = graph.workspace, graph.cell
    path = graph.path.with_name("minimal.pickle")
    inputs = [graph.example.inputs, failing.inputs]
    try:
        with workspace.workers.start(workspace.torch_of(cell), _SERVICE, cell.preload) as worker:
            texts = worker.service.write(graph.model, inputs, str(path), workspace.threads)
        _refuse_private_text(path)
        copy = dataclasses.replace(graph.model, source=LiveModel(str(path), source.import_paths))
        _require_same_answer(graph, copy, failing)
        if graph.is_repeatable or graph.failure:
            _require_same_export(graph, copy)
    except (LibraryError, WorkerLost, InputError, HarnessBug) as trouble:
        raise NotShareable(str(trouble).strip().splitlines()[-1]) from None
    return SharedModel(path, texts)


def _refuse_private_text(path: Path) -> None:
    private = {f"{home}{os.sep}": "a path in the home folder" for home in homes()}
    private |= {value: f"the value of ${name}" for value, name in secrets().items()}
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        for text, what in private.items():
            if contents.find(os.fsencode(text)) >= 0:
                raise NotShareable(f"forward reads {what}")


def _require_same_answer(graph: Graph, copy: ModelSpec, failing: Answer) -> None:
    workspace, cell = graph.workspace, graph.cell
    with workspace.workers.start(workspace.torch_of(cell), EagerReference.service, cell.preload) as worker:
        worker.service.open(copy, workspace.threads)
        outputs = worker.service.run(failing.inputs, None).outputs
    for name, tensor in failing.outputs.items():
        if name not in outputs or not np.array_equal(outputs[name].array, tensor.array, tensor.is_float):
            raise NotShareable(f"without the rest, the model gives another output {name}")


def _require_same_export(graph: Graph, copy: ModelSpec) -> None:
    """An exporter may read what eager does not."""
    workspace, exporter, operators = graph.workspace, graph.exporter, None
    path = str(workspace.new_folder() / "model.onnx")
    with workspace.workers.start(
        workspace.torch_of(graph.cell), exporter.service, exporter.preload
    ) as worker:
        plain, threads = graph.answers.survey.plain, workspace.threads
        worker.service.open(copy, graph.example.inputs, plain, graph.opset, threads)
        with contextlib.suppress(LibraryError, WorkerLost):
            worker.service.write_graph(path)
            operators = workspace.graphs.describe(path).operators
    if operators != (graph.artifact and graph.artifact.operators):
        raise NotShareable("an export of the copy comes out otherwise")
