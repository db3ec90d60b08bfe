"""The spec of each transformers architecture: a shrunk config, and the inputs that its model takes."""

import dataclasses
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from atlas.derive.calls import NoSpec
from atlas.derive.configs import VOCABULARY, shrunk, usual_geometry
from everyshape.atlas.generated import GeneratedCase
from everyshape.atlas.models import ArchitectureSpec
from everyshape.load.case import load_case
from everyshape.search.probe import Probe, make_inputs
from everyshape.sources.case_reader import parse_case
from everyshape.worker.model import BuiltModel

VERSION = f"transformers {transformers.__version__}"
_MOST_WEIGHTS = 3_000_000
_LONGEST = 24
_IDS = f":3..{VOCABULARY - 1}"
_TYPES = {
    "a text encoder": """albert bert bert-generation big_bird camembert convbert data2vec-text deberta deberta-v2
        distilbert electra ernie esm eurobert flaubert fnet ibert layoutlm longformer markuplm megatron-bert mobilebert
        modernbert mpnet nomic_bert nystromformer rembert roberta roberta-prelayernorm roformer splinter squeezebert
        xlm xlm-roberta xlm-roberta-xl""",
    "a decoder with its cache": """biogpt bloom codegen cohere cohere2 deepseek_v3 falcon gemma gemma2 gemma3_text glm
        glm4 gpt2 gpt_bigcode gpt_neox gpt_oss gptj granite granitemoe helium llama ministral mistral mixtral mpt
        nemotron olmo olmo2 olmoe opt persimmon phi phi3 qwen2 qwen2_moe qwen3 qwen3_moe smollm3 stablelm starcoder2
        xglm""",
    "an encoder-decoder": """bart blenderbot blenderbot-small longt5 m2m_100 marian mbart mt5 mvp pegasus plbart t5
        umt5""",
    "a vision model": """beit bit clip_vision_model convnext convnextv2 cvt data2vec-vision deit dinov2
        dinov2_with_registers dinov3_vit donut-swin efficientnet focalnet glpn ijepa levit mobilenet_v1 mobilenet_v2
        mobilevit mobilevitv2 poolformer pvt pvt_v2 regnet resnet segformer siglip_vision_model swiftformer swin swinv2
        vit vit_msn yolos""",
    "an audio model": """data2vec-audio hubert moonshine sew speech_to_text unispeech unispeech-sat wav2vec2
        wav2vec2-bert wav2vec2-conformer wavlm whisper""",
}
_KINDS = {name: kind for kind, names in _TYPES.items() for name in names.split()}


def names() -> list[str]:
    transformers.logging.set_verbosity_error()
    transformers.PreTrainedModel, transformers.AutoModel  # noqa: B018 (imported once, ahead of the forks)
    return sorted(_KINDS)


def derive(name: str) -> dict[str, Any]:
    """The first spec that eager takes over its whole range. Raises NoSpec."""
    reason = ""
    # A limit on positions lies within the lengths that are tried, unless it is the size of a table.
    for positions in (16, _LONGEST + 8):
        try:
            changes = shrunk(transformers.AutoConfig.for_model(name), positions, most_layers=2)
            for spec in _candidates(name, changes):
                if not (reason := _why_unfit(name, spec)):
                    return {key: value for key, value in dataclasses.asdict(spec).items() if value != {}}
        except NoSpec:
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
    raise NoSpec(f"its config cannot be shrunk by the general rules ({reason.splitlines()[0][:120]})")


def _candidates(name: str, changes: dict[str, Any]) -> Iterator[ArchitectureSpec]:
    kind = _KINDS[name]
    auto_class = "AutoModelForCausalLM" if "cache" in kind else "AutoModel"
    config = transformers.AutoConfig.for_model(name, **changes)
    with torch.device("meta"):
        model = getattr(transformers, auto_class).from_config(config)
    if (weights := sum(weight.numel() for weight in model.parameters())) > _MOST_WEIGHTS:
        raise NoSpec(f"it still has {weights:,} weights")
    geometry = usual_geometry(transformers.AutoConfig.for_model(name), changes)
    takes = inspect.signature(model.forward).parameters
    options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
    if "cache" in kind:
        each = [_with_cache(getattr(transformers, auto_class).from_config(config))]
    else:
        each = list(_inputs_for(model.main_input_name if kind == "an audio model" else kind, config))
    for inputs, dims in each:
        dims = {"batch": (1, 2, 3), **dims}
        if config.is_encoder_decoder:
            inputs, dims = (
                {**inputs, "decoder_input_ids": f"int64[batch, new]{_IDS}"},
                {**dims, "new": (1, 3, 12)},
            )
            options = {"use_cache": False}
        ranges = {dim: [low, high] for dim, (low, _, high) in dims.items()}
        example = {dim: size for dim, (_, size, _) in dims.items()}
        yield ArchitectureSpec(kind, auto_class, changes, inputs, ranges, example, options, geometry)


# The inputs' specs, and each dim's lowest size, its size in the export, and its highest.
_Inputs = tuple[dict[str, str], dict[str, tuple[int, int, int]]]


def _inputs_for(main: str, config: Any) -> Iterator[_Inputs]:
    """The freest shapes first."""
    if main == "a vision model":
        yield (
            {"pixel_values": "float32[batch, 3, height, width]"},
            {"height": (32, 64, 96), "width": (32, 96, 96)},
        )
        for step in (16, 32):
            sizes = {
                "height": (32 // step, 64 // step, 128 // step),
                "width": (32 // step, 96 // step, 128 // step),
            }
            yield {"pixel_values": f"float32[batch, 3, {step}*height, {step}*width]"}, sizes
        yield {"pixel_values": "float32[batch, 3, 64, 64]"}, {}
    elif main == "input_values":
        yield {main: "float32[batch, samples]"}, {"samples": (1000, 1600, 4000)}
    elif main == "input_features":
        yield {main: "float32[batch, frames, 16]"}, {"frames": (1, 12, _LONGEST)}
        yield {main: f"float32[batch, 16, {2 * getattr(config, 'max_source_positions', 1)}]"}, {}
    else:
        inputs = {"input_ids": f"int64[batch, length]{_IDS}", "attention_mask": "mask[batch, length]:right"}
        yield inputs, {"length": (1, 7, _LONGEST)}


def _with_cache(model: Any) -> _Inputs:
    cache = transformers.DynamicCache()
    model.eval()(input_ids=torch.full((1, 2), 5), past_key_values=cache, use_cache=True)
    inputs = {"input_ids": f"int64[batch, new]{_IDS}", "attention_mask": "mask[batch, past+new]:left"}
    for name, (number, layer) in itertools.product(("keys", "values"), enumerate(cache.layers)):
        _, heads, _, width = getattr(layer, name).shape
        inputs[f"{name}[{number}]"] = f"float32[batch, {heads}, past, {width}]"
    return inputs, {"new": (1, 3, 8), "past": (0, 4, _LONGEST - 8)}


def _why_unfit(name: str, spec: ArchitectureSpec) -> str:
    """The case itself is run, at its example, at the corners of its range and at odd sizes."""
    subject = parse_case(f"model/{name}", GeneratedCase(f"model/{name}.py", spec.case_file(name)))
    model, signature = BuiltModel(load_case(subject).model_spec()), subject.case.signature
    odd = {dim: max(size - 1, signature.domain.lowest[dim]) for dim, size in signature.example.items()}
    for sizes in (signature.example, signature.domain.lowest, signature.domain.highest, odd):
        try:
            with model.inference():
                returned = model.call(model.leaves(make_inputs(signature, Probe.at(sizes))))
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        if not all(
            output.isfinite().all() and output.std() > 1e-6 for output in model.outputs(returned).values()
        ):
            return "its output is constant or not finite"
    return ""
