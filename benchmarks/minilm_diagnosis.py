"""How long it takes to trace the mask fault of all-MiniLM-L6-v2 to its module, once the search has found it."""

import argparse
import time
from pathlib import Path

from everyshape.diagnose.diagnosis import diagnose
from everyshape.engine.targets import cells_of
from everyshape.engine.workspace import Workspace, usable_cores
from everyshape.load.case import load_case
from everyshape.options import Options
from everyshape.report.terminal import detail
from everyshape.run.session import ProblemSession
from everyshape.sources.named import NamedModel
from everyshape.sources.subject import Subject
from everyshape.spec.case import Case, Definition

MODEL = f"{Path(__file__).resolve().parents[1] / 'examples' / 'minilm.py'}:build"
INPUTS = {"input_ids": "int64[batch, tokens]:0..30521", "attention_mask": "mask[batch, tokens]"}
DIMS = {"batch": (1, 4), "tokens": (1, 128)}
SUBJECT = Subject("minilm", Case(Definition("model"), INPUTS, DIMS), NamedModel.find(MODEL))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with Workspace(Options(shapes=30, diagnose_time=120)) as workspace:
        workspace.threads = usable_cores()
        (cell,) = cells_of(load_case(SUBJECT), Options(exporter=["dynamo"]), workspace.interpreters)
        with ProblemSession(workspace) as session, session.run(cell) as run:
            started = time.monotonic()
            result = diagnose(run).result
            print(f"{detail(result)}\n\nthe whole diagnosis took {time.monotonic() - started:.1f} s")


if __name__ == "__main__":
    main()
