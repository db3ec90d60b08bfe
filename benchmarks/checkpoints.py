"""Hold the atlas's narrow architectures to `everyshape check hf:NAME` on a real checkpoint of each."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from tabulate import tabulate

RECORD = Path(__file__).parents[1] / "reports/results/torch-2.13.0"
FILES = {"torchscript": "torchscript-17-ort-cpu.json", "dynamo": "dynamo-18-ort-cpu.json"}
CHECKPOINTS = {
    "bert": "sentence-transformers/all-MiniLM-L6-v2",
    "dinov2": "facebook/dinov2-small",
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "gpt2": "distilbert/distilgpt2",
    "llama": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "resnet": "microsoft/resnet-50",
    "roberta": "FacebookAI/roberta-base",
    "t5": "google-t5/t5-small",
    "vit": "google/vit-base-patch16-224",
    "whisper": "openai/whisper-tiny",
}
WORST_FIRST = ["mismatch", "fail", "invalid", "inconclusive", "skip", "pass"]


def verdict(results: list[dict]) -> str:
    """That of the worst part, with its condition."""
    worst = min(results, key=lambda result: WORST_FIRST.index(result["status"]))
    stage, condition = worst.get("stage"), worst.get("condition")
    return worst["status"] + (f" at {stage}" if stage else "") + (f" when {condition}" if condition else "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CHECKPOINTS))
    parser.add_argument(
        "--keep", type=Path, default=Path("checked"), help="for the results, which a rerun reads"
    )
    arguments, rows = parser.parse_args(), []
    arguments.keep.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        if not (path := arguments.keep / f"{name}.json").exists():
            check = [sys.executable, "-m", "everyshape", "check", f"hf:{CHECKPOINTS[name]}", "--json", path]
            subprocess.run(check, stdout=sys.stderr, check=False)
        real = json.loads(path.read_bytes())["results"]
        for exporter, file in FILES.items():
            recorded = json.loads((RECORD / file).read_bytes())["results"]
            ours = verdict([each for each in recorded if each["case"] == f"model/{name}"])
            theirs = verdict([each for each in real if each["exporter"] == exporter])
            rows.append([name, exporter, ours, theirs, ours == theirs])
    print(tabulate(rows, ["architecture", "exporter", "the atlas", "the checkpoint", "equal"]))
    return int(not all(row[-1] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
