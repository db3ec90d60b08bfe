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
            # With no shift, each layer multiplies an error by 1.2, as no trained network does.
            norm.weight.fill_(0.5)
            norm.bias.fill_(0.75)
        model(*batch)
        for norm in norms:
            # A channel that was dead in this batch would blow up on another.
            norm.running_var.clamp_(min=norm.running_var.mean() / 16)
    return model.eval()


def yolo(config):
    """An ultralytics model of which a few anchors score above the usual threshold, as in a trained one."""
    from ultralytics import YOLO

    def standardise(layer, inputs, logits):
        gain = 0.8 / logits.std((0, 2, 3))
        layer.bias.data = (layer.bias - logits.mean((0, 2, 3))) * gain - 3.7
        layer.weight.data *= gain[:, None, None, None]

    model = YOLO(config)
    head = model.model.model[-1]
    branches = [*getattr(head, "cv3", ()), *getattr(head, "one2one_cv3", ())]
    hooks = [branch[-1].register_forward_hook(standardise) for branch in branches]
    calibrated(model.model, torch.randn(4, 3, 320, 320))
    for hook in hooks:
        hook.remove()
    return model
