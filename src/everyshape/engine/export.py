"""One export of one variant, shared by every runtime. Its worker stays alive for diagnosis."""

import json
import shutil
from pathlib import Path
from typing import Any

from everyshape.engine.cell import Cell
from everyshape.engine.lab import Lab
from everyshape.engine.oracle import TORCH_PARENT, Oracle
from everyshape.search.probe import Probe
from everyshape.spec.case import ORIGINAL
from everyshape.spec.domain import format_sizes
from everyshape.spec.errors import InputError
from everyshape.stacks.catalog import RUNTIMES
from everyshape.stacks.errors import LibraryError, Unavailable, WorkerLost
from everyshape.stacks.workers import Worker

_LOW_DISK_BYTES = 1 << 20


def parent_of(exporter: str) -> str:
    return TORCH_PARENT if exporter == "torchscript" else "exporters.dynamo"


class Export:
    """After `make`, either `failure` is set, or `path` holds the graph and `graph` describes it."""

    def __init__(self, lab: Lab, cell: Cell, oracle: Oracle) -> None:
        self._lab, self._cell, self._oracle = lab, cell, oracle
        self.exporter = cell.target.exporter or "torchscript"
        self.opset = cell.target.opset
        changed = None if cell.variant == ORIGINAL else cell.subject.case.variants[cell.variant].example
        self.signature = oracle.signature.with_example(changed) if changed else oracle.signature
        self.example = oracle.answer(Probe.at(self.signature.example, lab.settings.seed))
        if self.example.rejection is not None:
            raise InputError(
                f"eager rejects the example {format_sizes(self.signature.example)}: {self.example.rejection}"
            )
        self.model = {**cell.subject.model(cell.variant), "signature": self.signature.to_json()}
        self.folder = lab.new_folder()
        self.path = cell.subject.onnx or self.folder / "model.onnx"
        self.failure: LibraryError | WorkerLost | None = None
        self.graph: dict[str, Any] = {}
        self.facts: dict[str, Any] = {}
        self.arguments = ""
        self._worker: Worker | None = None

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def make(self) -> None:
        if RUNTIMES[self._cell.target.runtime].trains:
            self.path.write_text(json.dumps({"model": self.model, "opset": self.opset}), encoding="utf-8")
            return
        if self._cell.subject.onnx is not None:
            self.graph = read_user_graph(self._lab, self.path)
            self.exporter, self.opset = self.graph["exporter"], self.graph["opset"]
            return
        try:
            self._worker = self.open_worker(self.example.inputs)
            self.facts = self.call(self._worker, "export", path=str(self.path))
            self.graph = self._lab.describe_graph(self.path)
            if self.graph["opset"] not in (self.opset, None):
                raise LibraryError(
                    f"asked for opset {self.opset}, and the graph came out at {self.graph['opset']}",
                    opset=True,
                )
        except (LibraryError, WorkerLost) as failure:
            if "No space left" in str(failure) or shutil.disk_usage(self.folder).free < _LOW_DISK_BYTES:
                raise Unavailable("the disk that holds temporary files is full: free some space") from None
            self.failure = failure

    @property
    def worker(self) -> Worker | None:
        """The worker that exported, while it lives."""
        return self._worker if self._worker and self._worker.alive else None

    def call(self, worker: Worker, method: str, /, **arguments: Any) -> Any:
        return worker.call(f"exporters.{self.exporter.replace('-', '_')}.{method}", **arguments)

    def open_worker(self, inputs: dict[str, Any], until: float | None = None) -> Worker:
        """A fresh worker that has built the module, and is ready to export it with these inputs."""
        worker = self._lab.workers.start(self._lab.torch_of(self._cell), parent_of(self.exporter))
        try:
            if self.opset is None:
                self.opset = self.call(worker, "default_opset")
            plain, threads = self._oracle.survey["plain"], self._lab.settings.threads
            opened = self.call(
                worker,
                "open",
                until=until,
                model=self.model,
                inputs=inputs,
                plain=plain,
                opset=self.opset,
                threads=threads,
            )
            if opened["weights"] != self._oracle.facts["weights"]:
                raise InputError(
                    "the model is not deterministic: building it twice gave different weights. "
                    "Draw them from torch's, numpy's or Python's global generator, or load them from a file"
                )
        except BaseException:
            worker.close()
            raise
        self.arguments = opened["arguments"]
        return worker


def read_user_graph(lab: Lab, path: Path) -> dict[str, Any]:
    try:
        return lab.describe_graph(path)
    except (LibraryError, WorkerLost) as error:
        raise InputError(
            f"{path} is damaged or not an ONNX file ({error}): export it again, and keep any data file beside it"
        ) from None
