"""Hold each diagnosed condition to the test that was planted, over domains too large for a diagnosis to try whole."""

import argparse
import collections
import itertools
import re
import tempfile
from pathlib import Path

from modules import originals
from planted import write_planted

from everyshape.engine.workspace import Workspace
from everyshape.options import Options
from everyshape.registry import load_cases
from everyshape.results.result import Result
from everyshape.scheduler.runner import Runner
from everyshape.sources.subject import Subject


def judge(subject: Subject, result: Result) -> str:
    planted = re.search(r" if (.*) else y", subject.text)[1]
    if not (result.is_finding and result.condition):
        return "no condition" if result.is_finding else "fault missed"
    ranges = subject.case.signature.domain.ranges
    agree = eval(f"lambda {', '.join(ranges)}: bool({planted}) == bool({result.condition})")
    if all(
        itertools.starmap(agree, itertools.product(*(range(low, high + 1) for low, high in ranges.values())))
    ):
        return "right"
    print(f"planted {planted}, diagnosed {result.condition}")
    return "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    with tempfile.TemporaryDirectory() as folder, Workspace(Options(diagnose_time=120)) as workspace:
        written = (
            each for seed in range(parser.parse_args().seeds) for each in write_planted(Path(folder), seed)
        )
        subjects = load_cases([str(path) for _, kind, path in written if kind != "control"]).subjects
        cells = originals(workspace, subjects, ["torchscript"])
        results = Runner(workspace, cache=False).run(cells)
        verdicts = collections.Counter(map(judge, subjects, results))
        print(len(cells), "faults:", dict(verdicts))


if __name__ == "__main__":
    main()
