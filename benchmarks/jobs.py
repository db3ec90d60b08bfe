"""`check` and `fix` on real exports, each with no flag. Leave the machine otherwise idle.

Each job runs in a folder of its own under --keep, where one of the confirm scripts then finds its files.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
# What follows `everyshape check`, or `fix` where it has an `--out`.
JOBS = {
    "distilgpt2": "optimum-distilgpt2.py",
    "t5-small": "optimum-t5_small.py",
    "whisper-tiny": "optimum-whisper_tiny.py",
    "sentence-transformers": "sentence_transformers-all_minilm_l6_v2.py",
    "silero-vad": "silero_vad.onnx --against vad.py:Step",
    "wenet": "streaming_encoder.py",
    "piper": "voice.onnx",
    "stable-baselines3": "stable_baselines3-ppo.py",
    "minilm-float16": "minilm.py",
    "resnet-float16": "resnet.py",
    "whisper-float16": "whisper_encoder.py",
    "flan-t5-float16": "flan_t5.py",
    "minilm-int8": "model.onnx --against float32.onnx",
    "flan-t5-repair": "--out fixed.onnx flan_t5.py",
    "planted-repair": "--out fixed.onnx minilm.py -- --planted",
    **{f"{name}-repair": f"--out fixed.onnx {name}.py" for name in ("swin", "long_t5", "llama_rope")},
}
# The scripts that fetch a published file, or leave the files that `fix` would put back.
FETCHING = {
    "silero-vad": "vad.py",
    "piper": "voice.py",
    "minilm-int8": "published_int8.py",
    "planted-repair": "minilm.py --planted",
}


def run(name: str, folder: Path) -> None:
    for scripts in ("jobs", "served", "../zoo"):
        shutil.copytree(HERE / scripts, folder, dirs_exist_ok=True)
    if name in FETCHING:
        subprocess.run([sys.executable, *FETCHING[name].split()], cwd=folder, check=True)
    verb = "fix" if "--out" in JOBS[name] else "check"
    command = [sys.executable, "-m", "everyshape", verb, "--json", "result.json", *JOBS[name].split()]
    started = time.perf_counter()
    with (folder / "log").open("w") as log:
        code = subprocess.run(command, cwd=folder, stdout=log, stderr=log, check=False).returncode
    print(f"{name}: exit code {code} after {time.perf_counter() - started:.0f} s")
    for result in json.loads((folder / "result.json").read_text())["results"] if code in (0, 1, 4) else ():
        print(
            f"  {result['case']}: {result['status']} {result['condition'] or result['message'] or ''}",
            flush=True,
        )
        for figures in filter(
            None, (result["precision"], result["repair"] and result["repair"].get("narrow"))
        ):
            print("   ", {key: len(value) if key == "kept" else value for key, value in figures.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=f"of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--keep", type=Path, required=True)
    arguments = parser.parse_args()
    for name in arguments.jobs:
        run(name, arguments.keep / name)


if __name__ == "__main__":
    main()
