"""torchvision's Faster R-CNN, exported as its documentation does. The backbone is trained, and the heads are random."""

import timm
import torch
from torchvision.models.detection import fasterrcnn_resnet50_fpn

torch.manual_seed(0)
model = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None).eval()
trained = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=0)
model.backbone.body.load_state_dict(trained.state_dict())
torch.onnx.export(
    model, ([torch.rand(3, 300, 400)],), "faster_rcnn.onnx", dynamo=False, opset_version=11,
    input_names=["image"], output_names=["boxes", "labels", "scores"],
    dynamic_axes={"image": {1: "height", 2: "width"}, "boxes": {0: "n"}, "labels": {0: "n"}, "scores": {0: "n"}},
)  # fmt: skip
