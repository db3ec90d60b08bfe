"""Run the lines of a repair, and hear what their remedies change."""

from __future__ import annotations

import logging
import pickle
from pathlib import Path
from typing import Any

import torch

from everyshape.protocol.repair import LOGGER, Change, Exported
from everyshape.worker.collector import rare_collections
from everyshape.worker.errors import as_library_error
from everyshape.worker.model import Model


def run_lines(lines: str, path: str, options: str | None, model: Model, names: dict[str, Any]) -> Exported:
    """Any error is a failure of this repair, even one of a remedy's: another may do."""
    changes: list[Change] = []

    def hear(record: logging.LogRecord) -> bool:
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
    logger.addFilter(hear)
    try:
        with rare_collections():
            exec(lines, {**names, "torch": torch, "path": path, "your_export": your_export})
    except Exception as error:
        logging.getLogger(__name__).warning("the repair's lines raised", exc_info=error)
        return Exported(changes, as_library_error(error))
    return Exported(changes, None)
