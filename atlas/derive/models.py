"""The spec of each transformers architecture: a narrowed config, and the inputs that `check hf:NAME` would infer."""

import atexit
import contextlib
import functools
import json
import re
from typing import Any

import torch
import transformers

from atlas.derive.calls import NoSpec
from atlas.derive.configs import fields_of, for_random_weights, narrowed
from everyshape.atlas.models import NarrowModel
from everyshape.engine.workspace import Workspace
from everyshape.infer.draft import from_example
from everyshape.load.loader import Loader
from everyshape.load.overwritten import Overwritten
from everyshape.options import Options
from everyshape.worker import examples, hub
from everyshape.worker.trees import flatten

VERSION = f"transformers {transformers.__version__}"
_MOST_WEIGHTS = 3_000_000
_FIRST_WORD = 10
_DEPTHS = (1, 2, 3, 4)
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
_CLASSES = {
    "a decoder with its cache": ["MODEL_FOR_CAUSAL_LM_MAPPING"],
    "an encoder-decoder": ["MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING"],
    "an audio model": ["MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING"],
}
# The first gives the configuration and the class. Each other is named only if it has the same geometry.
_CHECKPOINTS = {
    "bart": "facebook/bart-large-cnn facebook/bart-large-mnli",
    "bert": """google-bert/bert-base-uncased google-bert/bert-base-cased google-bert/bert-base-multilingual-cased
        sentence-transformers/all-MiniLM-L6-v2 intfloat/e5-small-v2""",
    "dinov2": "facebook/dinov2-small",
    "distilbert": "distilbert/distilbert-base-uncased distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "gpt2": "distilbert/distilgpt2 openai-community/gpt2",
    "llama": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "resnet": "microsoft/resnet-50",
    "roberta": "FacebookAI/roberta-base",
    "t5": "google-t5/t5-small google/flan-t5-small google/flan-t5-base",
    "vit": "google/vit-base-patch16-224",
    "wav2vec2": "facebook/wav2vec2-base-960h",
    "whisper": "openai/whisper-tiny openai/whisper-base openai/whisper-small",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
}
# transformers' docs give these the checkpoint of another architecture, or a toy.
_MISNAMED = {"cohere2", "deepseek_v3", "glm4", "granitemoe", "mobilevit", "segformer", "sew"}
_GEOMETRY = r".*(position|window|radius|chunk|distance|buckets|patch|kernel|stride|image_size|mel_bins).*"
# What a checkpoint's configuration says of its labels, its decoding and its file.
_NOT_OF_THE_MODEL = (
    r"architectures|dtype|transformers_version|id2label|label2id|.*suppress_tokens|.*(drop|mask_).*"
)


def names() -> list[str]:
    transformers.logging.set_verbosity_error()
    return sorted(_KINDS)


def derive(name: str) -> dict[str, Any]:
    """Raises NoSpec."""
    checkpoints = _CHECKPOINTS.get(name, "").split()
    configs = [transformers.AutoConfig.from_pretrained(each) for each in checkpoints]
    real = configs[0] if configs else transformers.AutoConfig.for_model(name)
    model = getattr(transformers, real.architectures[0]) if configs else _usual_class(name, real)
    default, fields = fields_of(type(real)()), fields_of(real)
    own = {k: v for k, v in fields.items() if v != default[k] and not re.fullmatch(_NOT_OF_THE_MODEL, k)}
    try:
        shrunk = _shrunk(model, real, own)
        config = json.loads(json.dumps({**own, **shrunk, **for_random_weights(real)}))
        parts = {
            part: _inputs(NarrowModel(model.__name__, part, config))
            for part in hub.parts_for(name, model, real)
        }
    except NoSpec:
        raise
    except Exception as error:
        raise NoSpec(
            f"it cannot be narrowed by the general rules ({str(error).splitlines()[-1][:160]})"
        ) from None
    spec = {
        "kind": _KINDS[name],
        "model_class": model.__name__,
        "checkpoints": [
            n for n, c in zip(checkpoints, configs, strict=True) if _geometry(c) == _geometry(real)
        ],
        "likened_to": None if configs or name in _MISNAMED else _named_by_its_docs(real),
        "config": config,
        "real": {key: fields[key] for key in shrunk if key != "layer_types"},
        "parts": parts,
    }
    return {key: value for key, value in spec.items() if value}


def _usual_class(name: str, config: Any) -> Any:
    mappings = (getattr(transformers, each) for each in [*_CLASSES.get(_KINDS[name], ()), "MODEL_MAPPING"])
    return next(mapping[type(config)] for mapping in mappings if type(config) in mapping)


def _named_by_its_docs(config: Any) -> str | None:
    found = re.search(r"huggingface\.co/([\w.-]+/[\w.-]+)\)", type(config).__doc__ or "")
    return found[1] if found else None


def _geometry(config: Any) -> dict[str, Any]:
    return {name: value for name, value in fields_of(config).items() if re.fullmatch(_GEOMETRY, name)}


def _shrunk(model: Any, real: Any, own: dict[str, Any]) -> dict[str, Any]:
    """The changes that give the shallowest model with every kind of layer that the real one has. Raises NoSpec."""
    with torch.device("meta"):
        try:
            wanted = _kinds_of_layer(model(real))
        except TypeError:
            raise NoSpec("its default config lacks a size, and builds no model") from None
        for depth in _DEPTHS:
            changes = narrowed(real, depth)
            narrow = model(type(real)(**{**own, **changes, **for_random_weights(real)}))
            if (weights := sum(weight.numel() for weight in narrow.parameters())) > _MOST_WEIGHTS:
                raise NoSpec(f"it still has {weights:,} weights")
            if not (lacking := wanted - _kinds_of_layer(narrow)):
                return changes
    raise NoSpec(f"a shallow one lacks {sorted(map(str, lacking))[0]}")


def _kinds_of_layer(model: torch.nn.Module) -> set[tuple[str, ...]]:
    """Each class with each of its kernels. Dropping a path at random does nothing at inference."""
    return {
        (
            type(layer).__name__,
            *(str(getattr(layer, each, "")) for each in ("kernel_size", "stride", "dilation")),
        )
        for layer in model.modules()
        if not re.search("DropPath|Identity", type(layer).__name__)
    }


@functools.cache
def _loader() -> Loader:
    options = Options()
    workspace = Workspace(options)
    atexit.register(workspace.__exit__)
    return Loader(options, workspace, Overwritten(workspace, undoes=False), contextlib.ExitStack())


def _inputs(source: NarrowModel) -> dict[str, Any]:
    """Raises InputError, or NoSpec where the inputs would not reach the output."""
    example = examples.Service().describe(source).example
    assert example is not None
    module, _, kwargs, _ = source.load().model()
    with torch.no_grad():
        first = next(leaf for _, leaf in flatten(module(**kwargs)) if torch.is_tensor(leaf))
    if not (first.isfinite().all() and first.std() > 1e-6):
        raise NoSpec("its output is constant or not finite")
    draft = from_example(example)
    spec = _loader().inferred(source.model_class, source, draft, None, is_real=False).inputs
    inputs = {name: tensor.text for name, tensor in spec.signature.inputs.items()}
    # A padding token has no position. It is as good as never drawn from a real vocabulary, and often from this one.
    if "input_ids" in draft and (
        special := [int(n) for n in draft["input_ids"].equals if 0 <= n < _FIRST_WORD]
    ):
        inputs["input_ids"] = inputs["input_ids"].replace(":0..", f":{max(special) + 1}..")
    found = {
        "inputs": inputs,
        "dims": spec.signature.domain.ranges,
        "where": [rule.text for rule in spec.signature.where],
        "example": spec.signature.example,
        "ignore_padding": spec.ignore_padding,
        "inferred": sorted(spec.inferred),
        **{name: getattr(spec, name) for name in ("beyond", "bounds", "known_work", "affordable_shapes")},
        "assumptions": spec.assumptions,
    }
    return {key: value for key, value in found.items() if value}
