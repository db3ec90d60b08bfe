"""YOLO11n with the head that keeps at most 300 detections of each image, by ultralytics' own export."""

import torch
from calibration import calibrated
from ultralytics import YOLO

torch.manual_seed(0)
model = YOLO("yolo11n.yaml")
calibrated(model.model, 320)
# The initial biases put every score far below the threshold.
for branch in model.model.model[-1].cv3:
    torch.nn.init.constant_(branch[-1].bias, -3.0)
model.export(format="onnx", dynamic=True, nms=True, batch=2, imgsz=96)
