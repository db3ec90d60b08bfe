"""YOLOv8n, with random weights."""

from _weights import yolo

yolo("yolov8n.yaml").export(format="onnx", dynamic=True)
