"""YOLO11n as a classifier, with random weights."""

from _weights import yolo

yolo("yolo11n-cls.yaml").export(format="onnx", dynamic=True, imgsz=224)
