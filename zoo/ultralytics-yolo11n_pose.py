"""YOLO11n for poses, with random weights."""

from _weights import yolo

yolo("yolo11n-pose.yaml").export(format="onnx", dynamic=True)
