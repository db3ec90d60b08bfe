"""Make a transformers config narrow and shallow. Its windows, strides, patches and limits stay as they are."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

_VOCABULARY = 99
_WIDTH, _HEADS = 32, 2


def _stages(count: int, first: int) -> list[int]:
    return [first * (stage + 1) for stage in range(count)]


# By the names of the fields, which differ from one architecture to the next. The first that fits applies.
_WIDTHS: dict[str, int | float] = {
    r"(encoder_|decoder_)?(hidden_size|embed_dim)|d_model|n_embd|dim|emb_dim|hidden_dim|(\w+_)?embedding_size": _WIDTH,
    r"word_embed_proj_dim|pooler_hidden_size|true_hidden_size|intra_bottleneck_size|output_hidden_size": _WIDTH,
    r"(\w+_)?intermediate_size(_mlp)?|(\w+_)?ffn_(dim|hidden_size)|d_ff|n_inner|dff|d_inner": 24,
    r"(num_|n_)(encoder_|decoder_|attention_)?heads?|(en|de)coder_(num_)?attention_heads": _HEADS,
    r"((en|de)coder_)?num_(key_value|kv)_heads": _HEADS,
    r"head_dim|d_kv|d_head|query_pre_attn_scalar|v_head_dim": _WIDTH // _HEADS,
    r"rotary_dim|qk_(no|ro)pe_head_dim|(kv|q)_lora_rank": 8,
    r"(\w+_)?vocab_size(?<!type_vocab_size)": _VOCABULARY,
    r"(num_|n_)(local_|routed_)?experts": 4,
    r"num_experts_per_tok": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r"num_conv_pos_embedding_groups|num_groups": 2,
    r"conv_channels": 16,
    r"depth_multiplier|width_coefficient|depth_coefficient": 0.25,
}
_LAYERS = r"(num_|n_)(hidden_|decoder_|encoder_)?layers?|(en|de)coder_(num_hidden_)?layers"
_LISTS: dict[str, Callable[[list[Any], int], list[Any]]] = {
    r"depths|block_repeats": lambda old, depth: [min(each, depth) for each in old],
    r"hidden_sizes|embed_dims?|neck_hidden_sizes|conv_dim": lambda old, _: _stages(len(old), 8),
    r"num_heads|num_attention_heads": lambda old, _: [_HEADS] * len(old),
}
_WEIGHT_SCALES: dict[str, float] = {
    # With the usual 0.02, attention is nearly uniform and a wrong mask or position hardly shows.
    r"initializer_range|init_std": 0.2,
    # A branch that starts at nothing would hide its own faults.
    r"layer_scale_init_value|layerscale_value": 0.5,
}


def fields_of(config: Any) -> dict[str, Any]:
    return {field.name: getattr(config, field.name, None) for field in dataclasses.fields(config)}


def narrowed(config: Any, depth: int) -> dict[str, Any]:
    """The widths and depths to change. Each type of layer that the config lists is kept, whatever the `depth`."""
    fields = fields_of(config)
    types = list(dict.fromkeys(fields.get("layer_types") or ()))
    # Windows are shifted only in every second block.
    depth = max(depth, len(types), 2 if "window_size" in fields and "depths" in fields else 1)
    changes: dict[str, Any] = {}
    for name, old in fields.items():
        if type(old) in (int, float):
            changes[name] = min(old, _fitting(name, {_LAYERS: depth, **_WIDTHS}) or old)
        elif isinstance(old, list | tuple) and (change := _fitting(name, _LISTS)):
            changes[name] = change(list(old), depth)
    if types:
        changes["layer_types"] = (types * depth)[:depth]
    if "embed_dim" in changes and "depths" in changes:
        changes["embed_dim"] = 8  # Each stage doubles it.
    if 0 < (fields.get("num_key_value_heads") or 0) < (fields.get("num_attention_heads") or 0):
        changes["num_key_value_heads"] = 1
    return {name: new for name, new in changes.items() if new != fields[name]}


def for_random_weights(config: Any) -> dict[str, Any]:
    """The other fields to change: the scale of the weights, and tokens that a small vocabulary lacks."""
    changes: dict[str, Any] = {}
    for name, old in fields_of(config).items():
        if name.endswith("token_id") and old is not None and not (type(old) is int and old < _VOCABULARY):
            changes[name] = 1
        elif type(old) in (int, float) and old and (scale := _fitting(name, _WEIGHT_SCALES)):
            changes[name] = scale
    return changes


def _fitting(name: str, rules: dict[str, Any]) -> Any:
    return next((new for rule, new in rules.items() if re.fullmatch(rule, name)), None)
