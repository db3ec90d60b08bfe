"""The text of an architecture's case file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# Importing these takes seconds, which a fork server spends once.
LIBRARIES = (
    "transformers.modeling_utils",
    "transformers.models.auto.modeling_auto",
    "transformers.generation.utils",
)
_DECODE = """\
        cache = transformers.DynamicCache()
        for layer, (key, value) in enumerate(zip(keys, values)):
            cache.update(key, value, layer)
        returned = self.model(input_ids=input_ids, attention_mask=attention_mask, past_key_values=cache, use_cache=True)
        return returned.logits, [layer.keys for layer in cache.layers], [layer.values for layer in cache.layers]"""


@dataclass(frozen=True)
class ArchitectureSpec:
    """One architecture, as atlas/models.json has it.

    `config` holds only what differs from the default one, and `defaults` the usual values of its geometry.
    """

    kind: str
    auto_class: str
    config: Mapping[str, Any]
    inputs: Mapping[str, str]
    dims: Mapping[str, Sequence[int]]
    example: Mapping[str, int]
    options: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def summary(self, model_type: str) -> str:
        shrunk = [f"`{name}` {self.config[name]} in place of {old}" for name, old in self.defaults.items()]
        return (
            f"A tiny `{model_type}` from transformers with random weights: {self.kind}. "
            "A checkpoint may go wrong at other sizes than this does."
            + (f" Beside less width and depth, it has {', '.join(shrunk)}." if shrunk else "")
        )

    def case_file(self, model_type: str) -> str:
        parameters = list(dict.fromkeys(name.partition("[")[0] for name in self.inputs))
        arguments = [
            *(f"{name}={name}" for name in parameters),
            *(f"{k}={v!r}" for k, v in self.options.items()),
        ]
        body = _DECODE if "keys" in parameters else f"        return self.model({', '.join(arguments)})[0]"
        settings = "".join(f"            {name}={value!r},\n" for name, value in self.config.items())
        # An encoder-decoder's output has a position for each of the decoder's tokens, none of which is padding.
        is_padded = "attention_mask" in parameters and "decoder_input_ids" not in parameters
        padding = "    ignore_padding={'*': 'attention_mask'},\n" if is_padded else ""
        return f'''"""{self.summary(model_type)}"""

import torch
import transformers

from everyshape import Case


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.AutoConfig.for_model(
            {model_type!r},
{settings}        )
        self.model = transformers.{self.auto_class}.from_config(config)

    def forward(self, {", ".join(parameters)}):
{body}


case = Case(
    Model,
    inputs={dict(self.inputs)},
    dims={ {name: tuple(ends) for name, ends in self.dims.items()} },
    example={dict(self.example)},
{padding}    requires=["transformers"],
)
'''
