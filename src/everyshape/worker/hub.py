"""Build a part of a Hugging Face model, with an example call and its dynamic axes. Reproducers get this file whole."""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

# The example's sizes. Each is above 1, which an export would fix, and no two are equal, which it might tie together.
_BATCH, _PAST, _NEW, _LENGTH = 2, 5, 3, 9
# Half a second of sound at 16 kHz.
_SAMPLES = 8000
_FRAMES = 50
# The usual values, for a configuration that gives none.
_IMAGE_SIZE, _PATCH_SIZE, _VOCABULARY = 224, 16, 100
# The example image is a few patches wide, which would be tiny with patches up to this size.
_SMALL_PATCH = 8
# Example ids stay below this, away from the special tokens at the end of a large vocabulary.
_HIGHEST_ID = 1000
# These keep a refusal to one short sentence.
_MOST_NAMED, _LONGEST_CAUSE = 4, 300
_TOKENS = {0: "batch", 1: "length"}
# The arguments that hold text, an image or a sound, and the tower's own part of the configuration for each.
_MEDIA = {
    "input_ids": "text_config",
    "pixel_values": "vision_config",
    "input_features": "audio_config",
    "input_values": "audio_config",
}
_USE_A_SCRIPT = "export it in a script, and check that"
# A module, its args, its kwargs and its `dynamic_shapes`.
Called = tuple[torch.nn.Module, tuple[()], dict[str, Any], dict[str, Any]]
# Some kwargs, and their `dynamic_shapes`.
Inputs = tuple[dict[str, Any], dict[str, Any]]


class Refused(Exception):
    """A model cannot be built as it was saved, or cannot be called. The message is one sentence."""


def parts_of(name: str, graph_inputs: list[str] | None) -> list[str]:
    """The parts to check: those that one would export, or the one that a graph with these inputs was made from."""
    with _reading(name):
        config = _config_of(name)
        model = _class_of(name, config)
    return parts_for(name, model, config, graph_inputs)


def parts_for(name: str, model: Any, config: Any, graph_inputs: list[str] | None = None) -> list[str]:
    """As `parts_of`, given the model's class and its configuration."""
    has_past = graph_inputs is None or any("past" in given for given in graph_inputs)
    media = _media_of(model)
    if not model.can_generate():
        fed = [given for given in media if given in (graph_inputs or ())]
        if 0 < len(fed) < len(media) and hasattr(model, "get_text_features"):
            raise Refused(
                f"the graph takes only {_listed(fed)}, and the {model.__name__} of {name} needs {_listed(media)}: "
                "export the one tower in a script, and check that"
            )
        return ["model"]
    if not getattr(config, "is_encoder_decoder", False):
        if len(media) > 1 and (graph_inputs is None or set(media[1:]) & set(graph_inputs)):
            return ["model"]
        return ["decoder with cache" if has_past else "decoder"]
    if graph_inputs is None:
        return ["encoder", "decoder with cache"]
    if any("past" in given and ("encoder" in given or "cross" in given) for given in graph_inputs):
        return ["decoder with both caches"]
    if has_past or any(given.startswith(("encoder_", "decoder_")) for given in graph_inputs):
        return ["decoder with cache" if has_past else "decoder"]
    return ["encoder"]


def build(name: str, part: str) -> Called:
    """`name` is a folder, or a name on the hub with any `@REVISION`. Raises Refused."""
    with _reading(name):
        model, missing = _load(name)
    reads = _Reads()
    try:
        with torch.no_grad(), reads if missing else contextlib.nullcontext():
            called = _example(model, part)
    except Exception as error:
        raise Refused(
            f"no example call can be made for the {type(model).__name__} of {name} ({_brief(error)}): "
            f"{_USE_A_SCRIPT}"
        ) from None
    if needed := reads.needed(model, missing):
        raise Refused(
            f"the checkpoint of {name} lacks {_listed(needed)}, which its class {type(model).__name__} would "
            "make up: name the class that it was saved from under `architectures`, or export it in a script"
        )
    return called


def build_with_random_weights(model_class: str, part: str, **settings: Any) -> Called:
    """`settings` are those in which its configuration differs from the default one."""
    kind = getattr(transformers, model_class)
    with torch.no_grad():
        return _example(kind(kind.config_class(**settings)).eval(), part)


class Decoder(torch.nn.Module):
    """The decoder and the head of an encoder-decoder, under the names that its published graphs use."""

    def __init__(self, model: Any, encoder_output: type, keeps_cross_attention: bool) -> None:
        super().__init__()
        self.model, self.encoder_output = model, encoder_output
        self.keeps_cross_attention = keeps_cross_attention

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
            encoder_outputs=self.encoder_output(last_hidden_state=encoder_hidden_states),
            past_key_values=past_key_values,
            use_cache=True,
            **masks,
        )
        cache = past_key_values  # It is filled in place.
        kept = cache if self.keeps_cross_attention else {"self_attention_cache": cache.self_attention_cache}
        return {"logits": returned.logits, "past_key_values": kept}


class _Reads(torch.overrides.TorchFunctionMode):
    """A block that notes each tensor whose values are read."""

    def __init__(self) -> None:
        super().__init__()
        self._ids: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        asks_form = getattr(func, "__name__", "") in ("__get__", "size", "dim", "numel", "is_floating_point")
        if torch.is_tensor(result) or not asks_form:
            for given in (*args, *(kwargs or {}).values()):
                self._ids.update(map(id, given if isinstance(given, (list, tuple)) else [given]))
        return result

    def needed(self, model: Any, names: Collection[str]) -> list[str]:
        """Those of these weights that were read, or whose counterpart in another layer or expert was."""
        weights = model.state_dict(keep_vars=True)
        read = {re.sub(r"\d+", "", name) for name, weight in weights.items() if id(weight) in self._ids}
        return [name for name in names if name not in weights or re.sub(r"\d+", "", name) in read]


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Refused:
        raise
    except Exception as error:
        raise Refused(f"cannot download or read the model {name}: {_brief(error)}") from None


def _brief(error: Exception) -> str:
    text = " ".join(str(error).strip().split("\n\n")[0].split()).split(". ")[0].rstrip(".")
    return text[:_LONGEST_CAUSE] or type(error).__name__


def _listed(names: Collection[str]) -> str:
    listed = ", ".join(sorted(names)[:_MOST_NAMED])
    return f"{listed} and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else listed


def _located(name: str) -> tuple[str, str]:
    """The folder or the repository, and the revision."""
    if Path(name).is_dir():
        return name, "main"
    place, _, revision = name.partition("@")
    return place, revision or "main"


def _config_of(name: str) -> Any:
    """Read the configuration. Raises Refused for a PEFT adapter, and for a model that needs remote code."""
    place, revision = _located(name)
    if transformers.utils.find_adapter_config_file(place, revision=revision):
        raise Refused(
            f"{name} holds a PEFT adapter: merge it into its base model and save that, or export it in a script"
        )
    settings, _ = transformers.PretrainedConfig.get_config_dict(place, revision=revision)
    if not settings:
        raise Refused(f"{name} has no config.json: name a model that save_pretrained wrote")
    if code := set(_remote_code(settings)):
        raise Refused(f"{name} needs remote code ({_listed(code)}), which is never run: {_USE_A_SCRIPT}")
    return transformers.AutoConfig.from_pretrained(place, revision=revision, trust_remote_code=False)


def _remote_code(settings: dict[str, Any]) -> Iterator[str]:
    """The model's own classes, and the kernels from the hub, that a configuration or a part of it names."""
    for key, value in settings.items():
        if key == "auto_map" and isinstance(value, dict):
            own = (
                code for auto, code in value.items() if not re.search("Tokenizer|Processor|Extractor", auto)
            )
            yield from (f"{code} in auto_map" for code in own)
        elif "_implementation" in key and re.search("/|flash", str(value)):
            yield f"{value} in {key}"
        elif isinstance(value, dict):
            yield from _remote_code(value)


def _class_of(name: str, config: Any) -> Any:
    if not config.architectures:
        stock = transformers.MODEL_MAPPING.get(type(config), None)
        if stock is None:
            raise Refused(f"{name} names no class under `architectures`: {_USE_A_SCRIPT}")
        return stock[0] if isinstance(stock, tuple) else stock
    named = getattr(transformers, config.architectures[0], None)
    if not (isinstance(named, type) and issubclass(named, transformers.PreTrainedModel)):
        raise Refused(
            f"{name} is a {config.architectures[0]}, which is no model of transformers "
            f"{transformers.__version__}: {_USE_A_SCRIPT}"
        )
    return named


def _load(name: str) -> tuple[Any, Collection[str]]:
    """The model, and the names of the weights that its checkpoint lacks."""
    place, revision = _located(name)
    model, report = _class_of(name, _config_of(name)).from_pretrained(
        place,
        revision=revision,
        trust_remote_code=False,
        # Without one, transformers 4 runs a folder's custom_generate/generate.py, trusted or not.
        generation_config=transformers.GenerationConfig(),
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        # In transformers 4 float32 is the default, and before 4.56 this argument is an error.
        **({} if transformers.__version__.startswith("4.") else {"dtype": torch.float32}),
    )
    if mismatched := [key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]]:
        raise Refused(
            f"the checkpoint of {name} has other shapes than its config.json gives for {_listed(mismatched)}: "
            "use the configuration that it was saved with"
        )
    return model.eval(), report["missing_keys"]


def _example(model: Any, part: str) -> Called:
    """An example call of a part, which is run once to check it."""
    if part in ("model", "encoder"):
        return _plain(model if part == "model" else model.get_encoder(), model.main_input_name)[0]
    make = _behind_an_encoder if getattr(model.config, "is_encoder_decoder", False) else _decoder
    module, args, kwargs, axes = make(model, part)
    module(**copy.deepcopy(kwargs))  # A cache is filled in place.
    return module, args, kwargs, axes


def _plain(module: Any, main: str) -> tuple[Called, Any]:
    """The first call that runs, and what it returns. Raises the error of the last where none does."""
    errors = []
    for kwargs, axes in _plain_inputs(module, main):
        # After a small input, Swin keeps a smaller window, and BigBird other layers.
        before = [(layer, dict(vars(layer)), dict(layer.named_children())) for layer in module.modules()]
        try:
            return (module, (), kwargs, axes), module(**kwargs)
        except Exception as error:
            errors.append(error.with_traceback(None))
        finally:
            for layer, attributes, children in before:
                vars(layer).update(attributes)
                for child in children.items():
                    layer.add_module(*child)
    raise errors[-1]


def _media_of(model: Any) -> list[str]:
    return [name for name in _MEDIA if name in inspect.signature(model.forward).parameters]


def _plain_inputs(model: Any, main: str) -> Iterator[Inputs]:
    """Calls to try with each of the media that a model takes, those with more dynamic axes first."""
    takes, media = inspect.signature(model.forward).parameters, _media_of(model)
    if main not in _MEDIA and (main in takes or not media):
        raise ValueError(f"its input {main} is no text, image or sound")
    media = media or [main]
    targets: list[Inputs] = [({}, {})]
    if "decoder_input_ids" in takes:
        ids = _ids(model.config, _NEW)
        targets.append(({"decoder_input_ids": ids}, {"decoder_input_ids": {0: "batch", 1: "new"}}))
    # Two towers take any number of images with any number of texts. A model that fuses them takes pairs.
    for is_paired in (False, True) if len(media) > 1 else (True,):
        choices = []
        for index, name in enumerate(media):
            config = getattr(model.config, _MEDIA[name], None) or model.config
            own = 0 if is_paired else index
            if not own:
                label = "batch"
            elif name == "pixel_values":
                label = "images"
            else:
                label = "sounds"
            choices.append(list(_medium(name, config, takes, _BATCH + 2 * own, {0: label})))
        for chosen in itertools.product(targets, *choices):
            inputs = {name: tensor for tensors, _ in chosen for name, tensor in tensors.items()}
            axes = {name: dims for _, declared in chosen for name, dims in declared.items()}
            yield {name: inputs[name] for name in [*takes, main] if name in inputs}, axes


def _medium(
    name: str, config: Any, takes: Collection[str], count: int, batch: dict[int, str]
) -> Iterator[Inputs]:
    if name == "input_ids":
        ids = _ids(config, _LENGTH)
        more = {"attention_mask": torch.ones_like(ids)}
        if (getattr(config, "type_vocab_size", None) or 0) > 1:
            more["token_type_ids"] = torch.zeros_like(ids)
        inputs = {name: ids, **{other: tensor for other, tensor in more.items() if other in takes}}
        yield inputs, dict.fromkeys(inputs, _TOKENS)
    elif name == "pixel_values":
        channels, native = (
            getattr(config, "num_channels", 3),
            getattr(config, "image_size", None) or _IMAGE_SIZE,
        )
        patch = getattr(config, "patch_size", None)
        patch = patch if isinstance(patch, int) and patch > _SMALL_PATCH else _PATCH_SIZE
        # The native size comes last, since an export at that size would leave out the interpolation.
        height, width = (native, native) if isinstance(native, int) else native
        for sizes in ((4 * patch, 6 * patch), (height, 2 * width)):
            yield {name: torch.randn(count, channels, *sizes)}, {name: {**batch, 2: "height", 3: "width"}}
        yield {name: torch.randn(count, channels, height, width)}, {name: batch}
    elif name == "input_values":
        yield {name: torch.randn(count, _SAMPLES)}, {name: {**batch, 1: "samples"}}
    elif hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        yield {name: torch.randn(count, config.num_mel_bins, 2 * config.max_source_positions)}, {name: batch}
    elif width := _features_in_a_frame(config):
        yield {name: torch.randn(count, _FRAMES, width)}, {name: {**batch, 1: "frames"}}
    else:
        raise ValueError(f"the shape of its {name} is not known")


def _features_in_a_frame(config: Any) -> int | None:
    if hasattr(config, "input_feat_per_channel"):
        return int(config.input_feat_per_channel * config.input_channels)
    return getattr(config, "feature_projection_input_dim", None)


def _ids(config: Any, length: int) -> Any:
    words = getattr(config.get_text_config(), "vocab_size", None) or _VOCABULARY
    return torch.randint(min(words, _HIGHEST_ID), (_BATCH, length))


def _decoder(model: Any, part: str) -> Called:
    def tokens(past: int, new: int) -> dict[str, Any]:
        inputs = {
            "input_ids": _ids(model.config, new),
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
    if not cache.get_seq_length():  # The model has no cache, or a state of its own kind.
        inputs = tokens(0, _LENGTH)
        return model, (), {**inputs, "use_cache": False}, dict.fromkeys(inputs, _TOKENS)
    inputs = {**tokens(_PAST, _NEW), "past_key_values": cache}
    axes: dict[str, Any] = {name: {0: "batch", 1: "new"} for name in inputs}
    axes.update(attention_mask={0: "batch", 1: "past+new"}, past_key_values=_cache_axes(cache, "past"))
    return model, (), {**inputs, "use_cache": True}, axes


def _behind_an_encoder(model: Any, part: str) -> Called:
    (_, _, source, source_axes), encoded = _plain(model.get_encoder(), model.main_input_name)
    plain = transformers.modeling_outputs.BaseModelOutput
    output_class = type(encoded) if isinstance(encoded, plain) else plain
    decoder = Decoder(model, output_class, keeps_cross_attention=part != "decoder with cache")
    inputs = {"encoder_hidden_states": encoded[0]}
    has_any_length = any(len(own) > 1 for own in source_axes.values())
    axes: dict[str, Any] = {"encoder_hidden_states": _TOKENS if has_any_length else {0: "batch"}}
    if "attention_mask" in source:
        inputs["encoder_attention_mask"], axes["encoder_attention_mask"] = source["attention_mask"], _TOKENS
    cache = transformers.EncoderDecoderCache(transformers.DynamicCache(), transformers.DynamicCache())
    if part != "decoder":
        decoder(_ids(model.config, _PAST), **inputs, past_key_values=cache)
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
        {"input_ids": _ids(model.config, _NEW), **inputs, "past_key_values": cache},
        axes,
    )


def _cache_axes(cache: Any, length: str | None) -> dict[str, Any]:
    axes, count = {0: "batch", 2: length}, len(cache.layers)
    # transformers 4 tells torch of a cache as two lists.
    lists = {"key_cache": [axes] * count, "value_cache": [axes] * count}
    return {"layers": [{"keys": axes, "values": axes}] * count, **lists}
