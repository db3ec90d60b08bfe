"""Summaries that tell whether two builds of a model, or a model and a file, have the same weights."""

from __future__ import annotations

import hashlib

import torch

from everyshape.protocol.reference import Fingerprint


def weights_digest(module: torch.nn.Module) -> str:
    """A hash of the parameters, the buffers, and the tensors kept as plain attributes."""
    digest = hashlib.sha256()
    for path, part in module.named_modules():
        held = {
            **vars(part),
            **dict(part.named_parameters(recurse=False)),
            **dict(part.named_buffers(recurse=False)),
        }
        for name, value in sorted(held.items()):
            if issubclass(type(value), torch.Tensor) and _has_values(value):
                tensor = value.detach().cpu()
                tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
                digest.update(f"{path}.{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
                try:
                    array = tensor.contiguous().numpy()
                except (TypeError, RuntimeError):
                    array = (
                        (tensor.dequantize() if tensor.is_quantized else tensor.float()).contiguous().numpy()
                    )
                digest.update(array.reshape(-1).data)
    return digest.hexdigest()


def fingerprints(module: torch.nn.Module) -> list[Fingerprint]:
    """Summarise the parameters that an export leaves unchanged. It folds a batch norm into the layer before it."""
    found = []
    parts = dict(module.named_modules())
    folds = any("BatchNorm" in type(part).__name__ for part in parts.values())
    leaves = [part for part in parts.values() if not list(part.children())]
    folded = {id(a) for a, b in zip(leaves, leaves[1:]) if "BatchNorm" in type(b).__name__}
    for path, part in parts.items():
        kind = type(part).__name__
        recomputed = "Parametri" in kind or isinstance(part, torch.nn.RNNBase) or hasattr(part, "weight_g")
        if recomputed or "BatchNorm" in kind or id(part) in folded or (folds and "Conv" in kind):
            continue
        for name, weight in part.named_parameters(recurse=False):
            if weight.is_floating_point() and weight.layout == torch.strided:
                values = weight.detach().double()
                sums = float(values.sum()), float(values.square().sum())
                found.append(Fingerprint(f"{path}.{name}".lstrip("."), values.numel(), *sums))
    return found


def _has_values(tensor: torch.Tensor) -> bool:
    return not type(tensor).__name__.startswith("Uninitialized") and tensor.device.type != "meta"
