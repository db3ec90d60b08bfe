"""Build a fresh module from a model source's objects."""

from __future__ import annotations

import inspect
import random
from typing import Any

import numpy as np
import torch

from everyshape.sources.base import ModelCode
from everyshape.sources.user_code import users_code
from everyshape.spec.case import ORIGINAL, Workaround
from everyshape.spec.errors import InputError
from everyshape.worker.calls import ExampleCall, split_example


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed, less its slow bookkeeping for GPUs.


def to_cpu(module: torch.nn.Module) -> torch.nn.Module:
    """Like `module.cpu()`, and also for the tensors and devices that its parts keep as plain attributes."""
    for part in module.cpu().modules():
        for name, value in list(vars(part).items()):
            if isinstance(value, torch.Tensor) and value.device.type not in ("cpu", "meta"):
                setattr(part, name, value.cpu())
            elif isinstance(value, torch.device):
                setattr(part, name, torch.device("cpu"))
    return module


def is_graph_module(module: torch.nn.Module) -> bool:
    """Whether this is the module of an exported program."""
    return hasattr(module, "range_constraints") and hasattr(module, "graph")


def build(model: Any) -> torch.nn.Module:
    """The module that an instance, a class or a function gives, on the CPU and in eval mode. Raises InputError."""
    return build_with_example(model)[0]


def build_with_example(model: Any) -> tuple[torch.nn.Module, ExampleCall | None, Any]:
    """The module, and any example call and `dynamic_shapes` that came with it."""
    name = getattr(getattr(model, "func", model), "__name__", type(model).__name__)
    seed_everything(0)
    if not isinstance(model, torch.nn.Module) and callable(model):
        try:
            inspect.signature(model).bind()
        except TypeError as error:
            raise InputError(
                f"{name} cannot be built without arguments ({error}): give them, like {name}(size=64), "
                "or name a function that returns the module"
            ) from None
        except ValueError:
            pass  # A builtin has no signature to check.
        with users_code(f"building {name}"):
            model = model()
    model, call, dynamic_shapes = split_example(model)
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"{name} gives a {type(model).__name__}, not a torch.nn.Module: name a module class, "
            "an instance, or a function that returns one"
        )
    if any(type(weight).__name__.startswith("Uninitialized") for weight in model.parameters()):
        raise InputError(f"{name} has lazy layers without weights: call it once, so that they get them")
    with users_code(f"moving {name} to the CPU"):
        to_cpu(model)
        if not is_graph_module(model):  # Its mode was fixed when it was captured, and it refuses another.
            model.eval()
    return model, call, dynamic_shapes


def find_workaround(code: ModelCode, variant: str) -> Workaround | None:
    if variant != ORIGINAL and variant not in code.workarounds:
        raise InputError(f"the case file changed during the run, and has no workaround {variant}: run again")
    return code.workarounds.get(variant)


def build_variant(workaround: Workaround | None, original: torch.nn.Module) -> torch.nn.Module:
    """A workaround's module, with the original's weights."""
    if workaround is None or workaround.module is None:
        return original
    variant = build(workaround.module)
    theirs, ours = original.state_dict(), variant.state_dict()
    shared = {key: value for key, value in theirs.items() if key in ours and ours[key].shape == value.shape}
    unmatched = {key for module in (original, variant) for key, _ in module.named_parameters()} - set(shared)
    if unmatched:
        raise InputError(
            f"workaround {workaround.name} must have the original's parameters, by name and shape; "
            f"unmatched: {', '.join(sorted(unmatched))}"
        )
    variant.load_state_dict(shared, strict=False)
    return variant
