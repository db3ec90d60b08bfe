"""YOLO11n with the head that keeps at most 300 detections of each image, by ultralytics' own export."""

import torch
from calibration import calibrated
from ultralytics import YOLO

torch.manual_seed(0)
model = YOLO("yolo11n.yaml")
calibrated(model.model, 320)
# As it is initialised, each score is far below the threshold or, on a black image, exactly 1.
for branch in model.model.model[-1].cv3:
    torch.nn.init.constant_(branch[-1].bias, -1.4)
    branch[-1].weight.data /= 8
model.export(format="onnx", dynamic=True, nms=True, batch=2, imgsz=96)
