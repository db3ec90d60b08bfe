"""wav2vec 2.0 for speech, with its trained weights."""

from optimum.exporters.onnx import main_export

main_export(
    "facebook/wav2vec2-base-960h", output="exported", task="automatic-speech-recognition", do_validation=False
)
