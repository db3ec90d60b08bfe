"""Shrink a transformers config, so that its model is tiny and its thresholds lie among the sizes that are tried."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

VOCABULARY = 99
_WIDTH, _HEADS = 32, 2


def _stages(count: int, first: int) -> list[int]:
    return [first * (stage + 1) for stage in range(count)]


# By the names of the fields, which differ from one architecture to the next. The first that fits applies.
_NUMBERS: dict[str, int | float] = {
    r"(encoder_|decoder_)?(hidden_size|embed_dim)|d_model|n_embd|dim|emb_dim|hidden_dim|(\w+_)?embedding_size": _WIDTH,
    r"word_embed_proj_dim|pooler_hidden_size|true_hidden_size|intra_bottleneck_size|output_hidden_size": _WIDTH,
    r"(\w+_)?intermediate_size(_mlp)?|(\w+_)?ffn_(dim|hidden_size)|d_ff|n_inner|dff|d_inner": 24,
    r"(num_|n_)(encoder_|decoder_|attention_)?heads?|(en|de)coder_attention_heads": _HEADS,
    r"num_(key_value|kv)_heads": 1,
    r"head_dim|d_kv|d_head|query_pre_attn_scalar|v_head_dim": _WIDTH // _HEADS,
    r"rotary_dim|qk_(no|ro)pe_head_dim|(kv|q)_lora_rank|relative_attention_num_buckets|position_buckets": 8,
    r"(num_|n_)(hidden_|decoder_|encoder_)?layers?|(en|de)coder_layers": 1,
    r"(\w+_)?vocab_size(?<!type_vocab_size)": VOCABULARY,
    r"(num_|n_)(local_|routed_)?experts": 4,
    r"num_experts_per_tok": 2,
    r"n_group|topk_group": 1,
    r"sliding_window|local_attention|attention_window|attention_chunk_size|local_radius|block_size": 8,
    r"relative_attention_max_distance": 16,
    r"window_size": 4,
    r"num_conv_pos_embeddings": 8,
    r"num_conv_pos_embedding_groups": 2,
    r"num_mel_bins|input_feat_per_channel|feature_projection_input_dim": 16,
    r"conv_channels": 16,
    r"image_size": 64,
    r"depth_multiplier|width_coefficient|depth_coefficient": 0.25,
    # With the usual 0.02, attention is nearly uniform and a wrong mask or position hardly shows.
    r"initializer_range|init_std": 0.2,
    # A branch that starts at nothing would hide its own faults.
    r"layer_scale_init_value|layerscale_value": 0.5,
}
_LISTS: dict[str, Callable[[list[Any]], list[Any]]] = {
    r"depths|block_repeats": lambda old: [1] * len(old),
    r"hidden_sizes|embed_dims?|neck_hidden_sizes|conv_dim": lambda old: _stages(len(old), 8),
    r"num_heads|num_attention_heads": lambda old: [_HEADS] * len(old),
}
_POSITIONS = r"max_position_embeddings|n_positions|max_(source|target)_positions|max_seq_len"
# The fields that decide at which sizes a model changes.
_GEOMETRY = (
    rf"{_POSITIONS}|.*(window|radius|chunk_size|distance|buckets).*|local_attention|(block|image)_size"
)


def usual_geometry(default: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The default values of the changed fields that are windows, blocks or limits."""
    return {name: getattr(default, name) for name in changes if re.fullmatch(_GEOMETRY, name)}


def shrunk(default: Any, positions: int, most_layers: int) -> dict[str, Any]:
    """The fields to change. A model keeps one layer of each type that it has, up to `most_layers`."""
    fields: dict[str, Any] = {
        field.name: getattr(default, field.name, None) for field in dataclasses.fields(default)
    }
    types = list(dict.fromkeys(fields.get("layer_types") or ()))[:most_layers]
    changes: dict[str, Any] = {}
    for name, old in fields.items():
        if type(old) in (int, float):
            changes[name] = _fitting(name, {_POSITIONS: positions, **_NUMBERS}, old)
            if name.endswith("token_id") and old >= VOCABULARY:
                changes[name] = 1
        elif isinstance(old, list | tuple):
            change = _fitting(name, _LISTS, None)
            changes[name] = change(list(old)) if change else old
            if name.endswith("token_id"):
                changes[name] = 1
    if len(types) > 1:
        changes.update(layer_types=types, num_hidden_layers=len(types))
    if "window_size" in changes and "depths" in changes:
        # Windows are shifted only in every second block, and a small image has no room for four stages.
        changes.update(depths=[2, 1], num_heads=[_HEADS] * 2, embed_dim=16)
    return {name: new for name, new in changes.items() if new != fields.get(name)}


def _fitting(name: str, rules: dict[str, Any], otherwise: Any) -> Any:
    return next((new for rule, new in rules.items() if re.fullmatch(rule, name)), otherwise)
