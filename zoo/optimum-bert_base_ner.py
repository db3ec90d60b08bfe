"""BERT for named entities, with its trained weights."""

from optimum.exporters.onnx import main_export

main_export("dslim/bert-base-NER", output="exported", task="token-classification", do_validation=False)
