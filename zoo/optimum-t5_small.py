"""T5-small with its cache, with its trained weights."""

from optimum.exporters.onnx import main_export

main_export(
    "google-t5/t5-small", output="exported", task="text2text-generation-with-past", do_validation=False
)
