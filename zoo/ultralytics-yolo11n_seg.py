"""YOLO11n for masks, with random weights."""

from _weights import yolo

yolo("yolo11n-seg.yaml").export(format="onnx", dynamic=True)
