"""The key-value caches of transformers, which are known by their classes' names so that it need not be installed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch


def cache_parts(value: Any) -> dict[str, Any] | None:
    """The attributes of a cache, or of one of its layers, that may hold a graph's tensors. None for anything else."""
    kinds = [kind.__name__ for kind in type(value).__mro__ if kind.__module__.startswith("transformers.")]
    if not any("Cache" in name for name in kinds):
        return None
    return {
        name: part
        for name, part in vars(value).items()
        if not name.startswith("_") and (isinstance(part, (torch.Tensor, list, dict)) or cache_parts(part))
    }


def count_tokens(arguments: Mapping[str, Any]) -> None:
    """Tell each layer with a sliding window how many tokens it has seen, which its own length stops showing."""
    mask, ids = (
        arguments.get(f"decoder_{name}", arguments.get(name)) for name in ("attention_mask", "input_ids")
    )
    for layer in (layer for value in arguments.values() for layer in _layers(value)):
        if isinstance(getattr(layer, "cumulative_length", None), int) and layer.keys is not None:
            has_mask = isinstance(mask, torch.Tensor) and isinstance(ids, torch.Tensor) and mask.dim() == 2
            held = layer.keys.shape[-2] if layer.keys.dim() > 1 else 0
            layer.cumulative_length = mask.shape[1] - ids.shape[1] if has_mask else held


def _layers(cache: Any) -> Iterator[Any]:
    parts = cache_parts(cache) or {}
    yield from parts.get("layers", ())
    if "self_attention_cache" in parts:
        yield from _layers(parts["self_attention_cache"])
