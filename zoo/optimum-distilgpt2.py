"""DistilGPT2 with its cache, with its trained weights."""

from optimum.exporters.onnx import main_export

main_export("distilbert/distilgpt2", output="exported", task="text-generation-with-past", do_validation=False)
