"""DistilBERT as a classifier, with its trained weights."""

from optimum.exporters.onnx import main_export

main_export(
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    output="exported",
    task="text-classification",
    do_validation=False,
)
