"""Serve the files of jobs.py as their users would, with none of everyshape, and print how far each is from torch.

    python benchmarks/confirm_jobs.py FOLDER

Errors are relative to an output's largest element.
"""

import os
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

Findings = Iterator[tuple[str, object]]
SENTENCES = ["A graph is exported once, and then it serves every shape that comes.", "Then what?"]


def error(got: Any, expected: Any) -> float:
    got, expected = np.asarray(got), np.asarray(expected)
    return (
        float(np.abs(got - expected).max() / np.abs(expected).max())
        if got.shape == expected.shape
        else np.inf
    )


def serve(path: str, optimised: bool = True) -> Callable[..., list[Any]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    names = [each.name for each in session.get_inputs()]
    return lambda **given: session.run(None, {name: np.asarray(given[name]) for name in names})


def generation(kind: str, name: str) -> Findings:
    import optimum.onnxruntime
    import transformers

    inputs = {"input_features": torch.randn(2, 80, 3000)}
    if "whisper" not in name:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        tokenizer.pad_token = tokenizer.eos_token
        inputs = dict(tokenizer(SENTENCES, padding=True, return_tensors="pt"))
    settings = {"min_new_tokens": 40, "max_new_tokens": 40}
    expected = (
        getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name).generate(**inputs, **settings)
    )
    served = getattr(optimum.onnxruntime, f"ORTModelFor{kind}").from_pretrained("exported")
    yield "40 generated tokens are equal", torch.equal(served.generate(**inputs, **settings), expected)
    if Path(path := "exported/decoder_with_past_model.onnx").exists():
        session = onnxruntime.InferenceSession(path)
        fed = {
            each.name: np.ones(
                [n if isinstance(n, int) else 2 for n in each.shape], "f" if "float" in each.type else "l"
            )
            for each in session.get_inputs()
        }
        logits = session.get_outputs()[0].shape, session.run(None, fed)[0].shape
        yield "a step of two tokens: the declared shape of the logits, and the real one", logits


def sentence_encoder() -> Findings:
    from sentence_transformers import SentenceTransformer

    expected = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(SENTENCES)
    yield "two sentences", error(SentenceTransformer("exported", backend="onnx").encode(SENTENCES), expected)


def vad() -> Findings:
    model, graph = runpy.run_path("vad.py")["Step"](), serve("silero_vad.onnx")
    for rate, samples in [(16000, 576), (8000, 288)]:
        state, errors = torch.zeros(2, 3, 128), []
        for _ in range(50):
            sound = torch.randn(3, samples) / 10
            got, expected = graph(input=sound, state=state, sr=rate), model(sound, state, torch.tensor(rate))
            errors, state = [*errors, *map(error, got, expected)], torch.from_numpy(got[1])
        yield f"50 chunks at {rate} Hz", max(errors)


def wenet() -> Findings:
    model = runpy.run_path("streaming_encoder.py")["encoder"]
    for path in ("encoder.onnx", "encoder.quant.onnx"):
        graph, caches, errors = serve(path), [torch.zeros(2, 4, 0, 32), torch.zeros(2, 1, 64, 14)], []
        for offset in range(0, 320, 16):
            chunk = torch.randn(1, 67, 80)
            got = graph(chunk=chunk, offset=offset, att_cache=caches[0], cnn_cache=caches[1])
            output, *caches = model.forward_chunk(chunk, offset, -1, *caches)
            errors.append(error(got[0], output))
        yield f"{path}: the first of 20 chunks, and the worst", (errors[0], max(errors))


def voice() -> Findings:
    graphs = serve("voice.onnx"), serve("voice.onnx", optimised=False)
    for length in (5, 60, 400):
        ids, silent = np.random.default_rng(0).integers(1, 120, (1, length)), np.array([0, 1, 0], np.float32)
        sounds = [graph(input=ids, input_lengths=[length], scales=silent)[0] for graph in graphs]
        yield f"{length} phonemes with no noise, against the unoptimised graph", error(*sounds)


def policy() -> Findings:
    model, seen = runpy.run_path("stable_baselines3-ppo.py")["model"].policy, torch.randn(5000, 3)
    action, value, log_prob = serve("model.onnx")(observation=seen)
    expected = model.evaluate_actions(seen, torch.from_numpy(action))
    yield (
        "the values and log-probabilities of the graph's actions",
        (error(value, expected[0]), error(log_prob, expected[1])),
    )
    usual = model.get_distribution(seen).distribution
    yield (
        "their spread, in standard deviations",
        float(((torch.from_numpy(action) - usual.mean) / usual.stddev).std()),
    )


JOBS: dict[str, Callable[[], Findings]] = {
    "distilgpt2": lambda: generation("CausalLM", "distilbert/distilgpt2"),
    "t5-small": lambda: generation("Seq2SeqLM", "google-t5/t5-small"),
    "whisper-tiny": lambda: generation("SpeechSeq2Seq", "openai/whisper-tiny"),
    "sentence-transformers": sentence_encoder,
    "silero-vad": vad,
    "wenet": wenet,
    "piper": voice,
    "stable-baselines3": policy,
}

if __name__ == "__main__":
    for folder in sorted(Path(sys.argv[1]).resolve().iterdir()):
        os.chdir(folder)
        with torch.no_grad():
            for what, found in JOBS[folder.name]():
                print(f"{folder.name}: {what}: {found}", flush=True)
