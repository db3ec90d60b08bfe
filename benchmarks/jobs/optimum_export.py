"""Optimum's folder for a model: python optimum_export.py NAME TASK."""

import sys

from optimum.exporters.onnx import main_export

main_export(sys.argv[1], output="exported", task=sys.argv[2], do_validation=False)
