"""whisper-tiny's encoder in float16, exported with the features of a rising tone in noise."""

import numpy as np
from to_float16 import LastHiddenState, export_as_float16
from transformers import AutoFeatureExtractor, WhisperModel

NAME = "openai/whisper-tiny"
seconds = np.arange(160_000) / 16_000
sound = 0.1 * np.sin(2 * np.pi * (200 + 50 * seconds) * seconds) + np.random.default_rng(0).normal(
    0, 0.01, len(seconds)
)
features = AutoFeatureExtractor.from_pretrained(NAME)(sound, sampling_rate=16_000, return_tensors="pt")
encoder = WhisperModel.from_pretrained(NAME, attn_implementation="eager").encoder
export_as_float16(LastHiddenState(encoder), (features["input_features"],), {"input_features": {0: "batch"}})
