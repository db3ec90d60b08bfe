"""Random weights that carry a signal, for models whose trained ones cannot be downloaded."""

import torch


def calibrated(model: torch.nn.Module, size: int) -> torch.nn.Module:
    """Give each batch norm the statistics of its inputs. With the initial ones, the signal soon dies out."""
    for part in model.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, size, size))
    return model.eval()
