"""Whisper-tiny with its cache, with its trained weights."""

from optimum.exporters.onnx import main_export

main_export(
    "openai/whisper-tiny",
    output="exported",
    task="automatic-speech-recognition-with-past",
    do_validation=False,
)
