"""YOLO11n built from its yaml, with calibrated random weights, by ultralytics' own export."""

import torch
from calibration import calibrated
from ultralytics import YOLO

torch.manual_seed(0)
model = YOLO("yolo11n.yaml")
calibrated(model.model, 320)
model.export(format="onnx", dynamic=True)
