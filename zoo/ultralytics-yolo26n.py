"""YOLO26n, with random weights."""

from _weights import yolo

yolo("yolo26n.yaml").export(format="onnx", dynamic=True)
