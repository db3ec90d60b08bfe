"""Kill the host or a worker at a random moment of `run`, `check` and `fix`, and look at what is left.

Whatever file there is must be whole, and whatever verdict there is must be that of an undisturbed run, unless it is
marked as transient. A `run` must then resume to the whole record.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import psutil

from everyshape.results.record import read_results
from everyshape.stacks.catalog import STACKS

MODEL = f"{Path(__file__).resolve().parents[1] / 'examples' / 'model.py'}:Chunk"
SPEC = [MODEL, "--input", "x=float32[batch,t,8]", "--dim", "batch=1..2,t=1..20", "--json", "results.json"]
COMMANDS = {
    "run": ["run", "floor_shape/ceil_by_negation", "sizes/len_of_tensor", "--out", "record", "--no-diagnose"],
    "check": ["check", *SPEC],
    "fix": ["fix", *SPEC, "--out", "fixed.onnx"],
}


def start(verb: str, folder: Path) -> psutil.Popen:
    places = {
        "EVERYSHAPE_CACHE": str(folder / "cache"),
        "EVERYSHAPE_STACKS": str(STACKS["onnxruntime"].folder.parent),
    }
    return psutil.Popen(
        [sys.executable, "-m", "everyshape", *COMMANDS[verb], "--exporter", "torchscript", "--jobs", "1"],
        cwd=folder,
        env={**os.environ, **places},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def verdicts(folder: Path) -> dict[str, str]:
    """The firm ones. Raises where a file is not whole."""
    if (folder / "fixed.onnx").exists():
        onnx.checker.check_model(folder / "fixed.onnx")
    found = [path for path in (folder / "results.json", folder / "record") if path.exists()]
    return {str(r.key): r.verdict for path in found for r in read_results(path) if r.is_firm}


def faults(
    verb: str, right: dict[str, str], seconds: float, rng: random.Random, folder: Path
) -> Iterator[str]:
    host = start(verb, folder)
    time.sleep(rng.uniform(0.2, 1) * seconds)
    victims = []
    with contextlib.suppress(psutil.NoSuchProcess):
        victims = [host] if rng.random() < 0.4 else host.children(recursive=True)
        victims = [rng.choice(victims or [host])] if host.poll() is None else []
        for victim in victims:
            victim.kill()
    code = host.wait(600)
    yield "too late" if not victims else "host killed" if victims == [host] else "worker killed"
    if code == 70:
        yield "FAULT: a bug was raised"
    if not verdicts(folder).items() <= right.items():
        yield f"FAULT: another verdict: {verdicts(folder)}"
    if verb == "fix" and code == 0 and not (folder / "fixed.onnx").exists():
        yield "FAULT: no file"
    if strays := {path.name for path in folder.iterdir()} - {"cache", "record", "results.json", "fixed.onnx"}:
        yield f"FAULT: left {strays}"
    if verb == "run" and (start(verb, folder).wait() or verdicts(folder) != right):
        yield "FAULT: it did not resume"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first kill; each takes the next")
    args = parser.parse_args()
    undisturbed = {}
    for verb in COMMANDS:
        with tempfile.TemporaryDirectory() as folder:
            started = time.monotonic()
            start(verb, Path(folder)).wait()
            undisturbed[verb] = verdicts(Path(folder)), time.monotonic() - started

    def trial(seed: int) -> list[str]:
        verb = list(COMMANDS)[seed % len(COMMANDS)]
        with tempfile.TemporaryDirectory() as folder:
            outcomes = [
                f"{verb}: {each}"
                for each in faults(verb, *undisturbed[verb], random.Random(seed), Path(folder))
            ]
        print(seed, *outcomes, sep="\t", file=sys.stderr, flush=True)
        return outcomes

    with ThreadPoolExecutor(2) as pool:
        trials = pool.map(trial, range(args.seed, args.seed + args.kills))
        counts = collections.Counter(each for own in trials for each in own)
    print(json.dumps(counts, indent=2, sort_keys=True))
    return int(any("FAULT" in outcome for outcome in counts))


if __name__ == "__main__":
    raise SystemExit(main())
