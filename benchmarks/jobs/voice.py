"""Fetch a piper voice, which is published only as a graph."""

import shutil

from huggingface_hub import hf_hub_download

shutil.copy(
    hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "voice.onnx",
)
