"""YOLO11n with non-maximum suppression in the graph, and random weights."""

from _weights import yolo

yolo("yolo11n.yaml").export(format="onnx", dynamic=True, nms=True, batch=2, imgsz=96)
