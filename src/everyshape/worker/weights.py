"""A digest that tells whether two builds of a model have the same weights."""

from __future__ import annotations

import hashlib

import torch


def weights_digest(module: torch.nn.Module) -> str:
    """Covers parameters, buffers, and tensors kept as plain attributes."""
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


def _has_values(tensor: torch.Tensor) -> bool:
    return not type(tensor).__name__.startswith("Uninitialized") and tensor.device.type != "meta"
