"""YOLOv10n, which keeps its best 300 boxes, with random weights."""

from _weights import yolo

yolo("yolov10n.yaml").export(format="onnx", dynamic=True)
