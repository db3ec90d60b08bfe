"""Hold the verdicts on a folder of modules to its truth.json, which a separate script measured, at many seeds.

truth.json maps each module to a torch version, then an exporter, then its `status` and `stage`.
"""

import argparse
import dataclasses
import json
from pathlib import Path

from modules import FOLDER_HELP, originals, subjects_in

from everyshape.engine.settings import Settings
from everyshape.engine.workspace import Workspace
from everyshape.scheduler.runner import Runner


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=FOLDER_HELP)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    truth = json.loads((arguments.folder / "truth.json").read_text(encoding="utf-8"))
    total = disagreements = 0
    with Workspace(Settings()) as workspace:
        cells = originals(workspace, subjects_in(arguments.folder, []), ["torchscript", "dynamo"])
        cells = [cell for cell in cells if cell.target.exporter in truth[cell.subject.id][cell.target.torch]]
        for seed in range(arguments.seeds):
            workspace.settings = dataclasses.replace(workspace.settings, seed=seed)
            for result in Runner(workspace, jobs=arguments.jobs, cache=False).run(cells):
                expected = truth[result.case][result.torch][result.exporter]
                total += 1
                if (result.status, result.stage) != (expected["status"], expected.get("stage")):
                    disagreements += 1
                    print(f"seed {seed}: {result.key}: expected {expected}, got {result.describe()}")
            print(f"after seed {seed}: {total - disagreements} of {total} verdicts agree", flush=True)
    return int(disagreements > 0)


if __name__ == "__main__":
    raise SystemExit(main())
