"""What each shipped case really calls in eager torch, at its example. The site's search and `explain` go by this."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

import torch

from everyshape.atlas.catalog import FAMILIES, OPERATORS, atlas_ids
from everyshape.internals.torch import Operator, intercepting
from everyshape.load.case import load_case
from everyshape.registry import case_files, load_cases
from everyshape.search.probe import Probe, make_inputs
from everyshape.worker.model import BuiltModel
from everyshape.worker.survey import noting_functions

VERSION = f"torch {torch.__version__.partition('+')[0]}"
_BOOKKEEPING = re.compile(
    r"__|^(?:size|dim|numel|detach|alias|clone|lift_fresh|to|to_copy|contiguous|unsafe_view)$"
)


def names() -> list[str]:
    return [*case_files(), *(case_id for family in FAMILIES for case_id in atlas_ids(family))]


def derive(case_id: str) -> dict[str, str]:
    (subject,) = load_cases([case_id]).subjects
    model, signature = BuiltModel(load_case(subject).model_spec()), subject.case.signature
    inputs = dict(
        zip(model.names, model.leaves(make_inputs(signature, Probe.at(signature.example, 0))), strict=True)
    )
    inputs.update(model.input_hook(dict(inputs), dict(signature.example)) if model.input_hook else {})
    aten: set[str] = set()
    ran: set[type] = set()

    def note(operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        aten.add(operator.name)
        return operator.function(*arguments, **keywords)

    hook = torch.nn.modules.module.register_module_forward_pre_hook(lambda module, _: ran.add(type(module)))
    with hook, model.inference(), noting_functions() as functions, intercepting(note):
        model.call(list(inputs.values()))
    layers = {kind.__name__ for kind in ran if kind.__module__.startswith("torch.nn")}
    found = {
        "functions": {name for name in functions if name and not _BOOKKEEPING.search(name)},
        "modules": _layers_around(subject.id.partition("/")[2]) if subject.family == OPERATORS else layers,
        "aten": {name for name in aten if not _BOOKKEEPING.search(name)},
        "classes": {k.__name__ for k in ran if "PreTrainedModel" in (base.__name__ for base in k.__mro__)},
    }
    return {kind: " ".join(sorted(own)) for kind, own in found.items() if own}


def _layers_around(operator: str) -> set[str]:
    """The layers of torch.nn whose own code calls this function of torch.nn.functional."""
    if not (function := re.match(r"nn\.functional\.(\w+)", operator)):
        return set()
    return {name for name, code in _LAYER_CODE.items() if re.search(rf"return F\.{function[1]}\(", code)}


_LAYER_CODE = {
    name: inspect.getsource(kind.forward)
    for name, kind in vars(torch.nn).items()
    if isinstance(kind, type) and issubclass(kind, torch.nn.Module) and not name.startswith("Lazy")
}
