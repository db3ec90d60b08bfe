"""Build a part of a Hugging Face model, with an example call and its dynamic axes. Reproducers get this file whole."""

from __future__ import annotations

import inspect
from typing import Any

import torch
import transformers

_BATCH, _PAST, _NEW, _LENGTH = 2, 5, 3, 9
_TOKENS = {0: "batch", 1: "length"}
# A module, its args, its kwargs and its `dynamic_shapes`.
Called = tuple[torch.nn.Module, tuple[()], dict[str, Any], dict[str, Any]]


def parts_of(name: str, graph_inputs: list[str] | None) -> list[str]:
    """The parts to check: those that one would export, or the one that a graph with these inputs was made from."""
    config = transformers.AutoConfig.from_pretrained(name)
    model = _class_of(config)
    has_past = graph_inputs is None or any("past" in given for given in graph_inputs)
    if not getattr(config, "is_encoder_decoder", False) or not model.can_generate():
        return ["decoder with cache" if has_past else "decoder"] if model.can_generate() else ["model"]
    if graph_inputs is None:
        return ["encoder", "decoder with cache"]
    if any("past" in given and ("encoder" in given or "cross" in given) for given in graph_inputs):
        return ["decoder with both caches"]
    if has_past or any(given.startswith(("encoder_", "decoder_")) for given in graph_inputs):
        return ["decoder with cache" if has_past else "decoder"]
    return ["encoder"]


def build(name: str, part: str) -> Called:
    config = transformers.AutoConfig.from_pretrained(name)
    model = _class_of(config).from_pretrained(name, dtype=torch.float32).eval()
    with torch.no_grad():
        if part == "model":
            return (model, (), *_plain_inputs(model, model.main_input_name))
        if part == "encoder":
            return (model.get_encoder(), (), *_plain_inputs(model.get_encoder(), model.main_input_name))
        if getattr(config, "is_encoder_decoder", False):
            return _behind_an_encoder(model, part)
        return _decoder(model, part)


class Decoder(torch.nn.Module):
    """The decoder and the head of an encoder-decoder, under the names that its published graphs use."""

    def __init__(self, model: Any, keeps_cross_attention: bool) -> None:
        super().__init__()
        self.model, self.keeps_cross_attention = model, keeps_cross_attention

    def forward(
        self,
        input_ids: Any,
        encoder_hidden_states: Any,
        encoder_attention_mask: Any = None,
        past_key_values: Any = None,
    ) -> dict[str, Any]:
        masks = {} if encoder_attention_mask is None else {"attention_mask": encoder_attention_mask}
        returned = self.model(
            decoder_input_ids=input_ids,
            encoder_outputs=transformers.modeling_outputs.BaseModelOutput(encoder_hidden_states),
            past_key_values=past_key_values,
            use_cache=True,
            **masks,
        )
        cache = past_key_values  # It is filled in place.
        kept = cache if self.keeps_cross_attention else {"self_attention_cache": cache.self_attention_cache}
        return {"logits": returned.logits, "past_key_values": kept}


def _class_of(config: Any) -> Any:
    named = (getattr(transformers, name, None) for name in config.architectures or ())
    return next(filter(None, named), None) or transformers.MODEL_MAPPING[type(config)]


def _plain_inputs(model: Any, main: str) -> tuple[dict[str, Any], dict[str, Any]]:
    config, takes = model.config, inspect.signature(model.forward).parameters
    if main == "input_ids":
        ids = torch.randint(min(config.vocab_size, 1000), (_BATCH, _LENGTH))
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if getattr(config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = torch.zeros_like(ids)
        inputs = {name: tensor for name, tensor in inputs.items() if name in takes}
        return inputs, dict.fromkeys(inputs, _TOKENS)
    if main == "pixel_values":
        return _image(model, config)
    if main == "input_features" and hasattr(config, "num_mel_bins"):
        return {main: torch.randn(_BATCH, config.num_mel_bins, 2 * config.max_source_positions)}, {
            main: {0: "batch"}
        }
    if main == "input_values":
        return {main: torch.randn(_BATCH, 8000)}, {main: {0: "batch", 1: "samples"}}
    raise ValueError(f"no example is known for its input {main}: export it in a script, and check that")


def _image(model: Any, config: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Another size than the native one where the model takes it: there an export would keep no interpolation."""
    channels, native = getattr(config, "num_channels", 3), getattr(config, "image_size", 224)
    patch = getattr(config, "patch_size", None)
    patch = patch if isinstance(patch, int) and patch > 8 else 16
    pixels = torch.randn(_BATCH, channels, 4 * patch, 6 * patch)
    try:
        model(pixel_values=pixels)
    except (RuntimeError, ValueError, AssertionError):
        sizes = (native, native) if isinstance(native, int) else native
        return {"pixel_values": torch.randn(_BATCH, channels, *sizes)}, {"pixel_values": {0: "batch"}}
    return {"pixel_values": pixels}, {"pixel_values": {0: "batch", 2: "height", 3: "width"}}


def _decoder(model: Any, part: str) -> Called:
    def tokens(past: int, new: int) -> dict[str, Any]:
        inputs = {
            "input_ids": torch.randint(min(model.config.vocab_size, 1000), (_BATCH, new)),
            "attention_mask": torch.ones(_BATCH, past + new, dtype=torch.int64),
            "position_ids": torch.arange(past, past + new).repeat(_BATCH, 1),
        }
        return {name: x for name, x in inputs.items() if name in inspect.signature(model.forward).parameters}

    # With no configuration a cache keeps every token, and the mask alone applies a sliding window.
    cache = transformers.DynamicCache()
    if part == "decoder":
        inputs = tokens(0, _LENGTH)
        return (
            model,
            (),
            {**inputs, "past_key_values": cache, "use_cache": True},
            dict.fromkeys(inputs, _TOKENS),
        )
    model(**tokens(0, _PAST), past_key_values=cache, use_cache=True)
    inputs = {**tokens(_PAST, _NEW), "past_key_values": cache}
    axes: dict[str, Any] = {name: {0: "batch", 1: "new"} for name in inputs}
    axes.update(attention_mask={0: "batch", 1: "past+new"}, past_key_values=_cache_axes(cache, "past"))
    return model, (), {**inputs, "use_cache": True}, axes


def _behind_an_encoder(model: Any, part: str) -> Called:
    source, source_axes = _plain_inputs(model.get_encoder(), model.main_input_name)
    decoder = Decoder(model, keeps_cross_attention=part != "decoder with cache")
    inputs = {"encoder_hidden_states": model.get_encoder()(**source)[0]}
    axes: dict[str, Any] = {"encoder_hidden_states": _TOKENS if "input_ids" in source_axes else {0: "batch"}}
    if "attention_mask" in source:
        inputs["encoder_attention_mask"], axes["encoder_attention_mask"] = source["attention_mask"], _TOKENS
    cache = transformers.EncoderDecoderCache(transformers.DynamicCache(), transformers.DynamicCache())
    if part != "decoder":
        decoder(torch.randint(100, (_BATCH, _PAST)), **inputs, past_key_values=cache)
        if part == "decoder with cache":
            cache = transformers.EncoderDecoderCache(cache.self_attention_cache, transformers.DynamicCache())
    axes["input_ids"] = {0: "batch", 1: "new"}
    axes["past_key_values"] = {
        "self_attention_cache": _cache_axes(cache.self_attention_cache, "past"),
        "cross_attention_cache": _cache_axes(
            cache.cross_attention_cache, axes["encoder_hidden_states"].get(1)
        ),
    }
    return (
        decoder,
        (),
        {"input_ids": torch.randint(100, (_BATCH, _NEW)), **inputs, "past_key_values": cache},
        axes,
    )


def _cache_axes(cache: Any, length: str | None) -> dict[str, Any]:
    return {"layers": [{key: {0: "batch", 2: length} for key in ("keys", "values")}] * len(cache.layers)}
