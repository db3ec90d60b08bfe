"""Random weights that carry a signal, for models whose trained ones cannot be downloaded."""

import torch
from torch.nn.modules.batchnorm import _BatchNorm

# Importing this makes each script's weights and example the same from run to run.
torch.manual_seed(0)


def calibrated(model, *batch):
    """The model in eval mode, with the statistics of `batch` in each batch norm. With the initial ones the input
    dies out after a few layers, as it does behind a weight that starts at zero."""
    norms = [part for part in model.eval().modules() if isinstance(part, _BatchNorm)]
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if not name.endswith("bias") and weight.abs().max() < 1e-4:
                weight.normal_(std=weight[0].numel() ** -0.5 if weight.dim() > 1 else 0.2)
        for norm in norms:
            norm.train().momentum = 1.0
        model(*batch)
    return model.eval()


def yolo(config):
    """An ultralytics model of which a few anchors score above the usual threshold, as in a trained one."""
    from ultralytics import YOLO

    model = YOLO(config)
    calibrated(model.model, torch.rand(4, 3, 320, 320))
    head = model.model.model[-1]
    for branch in [*getattr(head, "cv3", ()), *getattr(head, "one2one_cv3", ())]:
        torch.nn.init.constant_(branch[-1].bias, -1.4)
        branch[-1].weight.data /= 8
    return model
