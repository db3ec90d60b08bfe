"""YOLO11n, with random weights."""

from _weights import yolo

yolo("yolo11n.yaml").export(format="onnx", dynamic=True)
