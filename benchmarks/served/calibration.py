"""Random weights that carry a signal, for models whose trained ones cannot be downloaded."""

import torch


def calibrated(model, size):
    """Give each batch norm the statistics of its inputs. With the initial ones, the signal dies out within a few layers."""
    for part in model.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, size, size))
    return model.eval()
