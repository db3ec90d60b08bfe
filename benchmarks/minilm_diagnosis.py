"""How long it takes to trace the mask fault of all-MiniLM-L6-v2 to its module, once the search has found it."""

import contextlib
import time
from pathlib import Path

from everyshape.api.check import named_subject
from everyshape.api.runner import usable_cores
from everyshape.api.targets import Choice, check_cells
from everyshape.diagnose.diagnosis import diagnose
from everyshape.engine.cell import Settings
from everyshape.engine.lab import Lab
from everyshape.engine.session import Session
from everyshape.report.terminal import detail
from everyshape.spec.case import Case
from everyshape.spec.subject import Defined

MODEL = f"{Path(__file__).resolve().parents[1] / 'examples' / 'minilm.py'}:build"
INPUTS = {"input_ids": "int64[batch, tokens]:0..30521", "attention_mask": "mask[batch, tokens]"}
DIMS = {"batch": (1, 4), "tokens": (1, 128)}


def main() -> None:
    subject = named_subject(MODEL, Case(Defined("model"), INPUTS, DIMS), None, None)
    with Lab(Settings(shapes=30, diagnose=120, threads=usable_cores())) as lab:
        (cell,) = check_cells(subject, Choice(exporters=["dynamo"]), lab.interpreters)
        with contextlib.closing(Session(lab)) as session, session.examine(cell) as exam:
            started = time.monotonic()
            result = diagnose(exam)
            print(f"{detail(result)}\n\nthe whole diagnosis took {time.monotonic() - started:.1f} s")


if __name__ == "__main__":
    main()
