"""DistilBERT for questions, with its trained weights."""

from optimum.exporters.onnx import main_export

main_export(
    "distilbert/distilbert-base-cased-distilled-squad",
    output="exported",
    task="question-answering",
    do_validation=False,
)
