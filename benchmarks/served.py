"""`check` on real exports at the sizes that they are served at, beside a plain loop. Leave the machine otherwise idle.

The scripts in served/ need torchvision, timm, transformers and ultralytics.
"""

import argparse
import contextlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil

HERE = Path(__file__).resolve().parent
SCRIPTS = ["resnet50", "lraspp", "faster_rcnn", "swin", "yolo11n", "bert", "wav2vec2", "masks"]


def check_noting_probes(script: str) -> None:
    """The command, as a user runs it. Each probe that reaches the graph is written to a file."""
    from everyshape import cli
    from everyshape.engine.runtime_session import RuntimeSession

    run, probes, signatures = RuntimeSession.run, [], []

    def noting(session: RuntimeSession, answers: list, until: float | None = None) -> list:
        probes.extend(answer.probe for answer in answers)
        signatures[:] = [session.graph.signature]
        return run(session, answers, until)

    with mock.patch.object(RuntimeSession, "run", noting):
        cli.main(["check", script, "--json", "result.json"])
    Path("probes.pickle").write_bytes(pickle.dumps((signatures[0], list(dict.fromkeys(probes)))))


def measured(folder: Path, *command: object) -> tuple[float, float]:
    """A command's seconds, and the peak MiB of all its processes together, with shared pages counted once."""
    started, peak = time.perf_counter(), 0
    with (folder / "log").open("a") as log:
        process = psutil.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                # Shared pages are slow to count, and the sum of the resident sizes is an upper bound.
                if sum(each.memory_info().rss for each in family) > peak:
                    peak = max(peak, sum(each.memory_full_info().pss for each in family))
            with contextlib.suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.wait(1)
    if process.returncode:
        sys.exit(f"{command} failed:\n{(folder / 'log').read_text()[-3000:]}")
    return time.perf_counter() - started, peak / 2**20


def compare(name: str) -> None:
    with tempfile.TemporaryDirectory() as place:
        folder = Path(shutil.copytree(HERE / "served", Path(place, "served")))
        ours = measured(folder, sys.executable, __file__, "--check", f"{name}.py")
        (result,) = json.loads((folder / "result.json").read_text())["results"]
        # The setting that everyshape gives its workers.
        with mock.patch.dict(os.environ, THP_MEM_ALLOC_ENABLE="1"):
            theirs = measured(folder, sys.executable, HERE / "plain_loop.py", f"{name}.py")
        seen = json.loads((folder / "plain.json").read_text())
    reach = {dim: each["run"] for dim, each in result["reach"].items()}
    print(f"{name}: {result['status']}, {result['condition'] or reach}, largest together {result['largest']}")
    print(f"  {ours[0]:.0f} s against {theirs[0]:.0f} s, ratio {ours[0] / theirs[0]:.2f}")
    print(f"  {ours[1]:.0f} MiB against {theirs[1]:.0f} MiB, ratio {ours[1] / theirs[1]:.2f}")
    wrong = [sizes for sizes, agrees in seen if not agrees]
    print(f"  the plain loop differs on {len(wrong)} of {len(seen)} ordinary inputs {wrong[:3]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", default=SCRIPTS, help=f"of {', '.join(SCRIPTS)} (default: all)")
    parser.add_argument("--check", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.check:
        return check_noting_probes(arguments.check)
    for name in arguments.scripts:
        compare(name)
    return None


if __name__ == "__main__":
    main()
