"""The atlas's subjects by id, from the specs that ship with everyshape."""

from __future__ import annotations

import dataclasses
import functools
import json
from fnmatch import fnmatchcase
from typing import Any

from everyshape.atlas import models, operators
from everyshape.atlas.generated import GeneratedCase
from everyshape.sources.case_reader import parse_case
from everyshape.sources.shipped import ATLAS
from everyshape.sources.subject import Part, Subject
from everyshape.spec.errors import InputError

OPERATORS, MODELS = "op", "model"
_FILES = {OPERATORS: "operators.json", MODELS: "models.json"}
FAMILIES = tuple(_FILES)
# There are many of these cases, and an operator's faults show at few shapes.
_SHARE_OF_SHAPES, _SHARE_WITH_LONG_DIMS = 0.1, 0.5


def is_in_atlas(case_id: str) -> bool:
    family, _, name = case_id.partition("/")
    return family in _FILES and name in _specs(family)


def atlas_ids(family: str) -> list[str]:
    """The ids of a family's cases that can be run."""
    return [f"{family}/{name}" for name, spec in _specs(family).items() if not isinstance(spec, str)]


def left_out(family: str) -> dict[str, str]:
    """The ids that have no spec, each with the reason."""
    return {f"{family}/{name}": spec for name, spec in _specs(family).items() if isinstance(spec, str)}


def architecture_of(case_id: str) -> models.ArchitectureSpec | None:
    family, _, name = case_id.partition("/")
    spec = _specs(MODELS).get(name) if family == MODELS else None
    return models.ArchitectureSpec(**spec) if isinstance(spec, dict) else None


def cause_of(case_id: str) -> str | None:
    """The registry's case that has the cause of this one's silent fault."""
    causes = (case for case, patterns in _causes().items() if any(fnmatchcase(case_id, p) for p in patterns))
    return next(causes, None)


def calls_of(case_id: str) -> dict[str, list[str]]:
    """What eager torch runs for a shipped case: `functions`, torch.nn's `modules`, `aten` operators, and `classes`."""
    calls = _calls().get(case_id, {})
    return {kind: calls.get(kind, "").split() for kind in ("functions", "modules", "aten", "classes")}


def atlas_subject(case_id: str) -> Subject:
    """Generate a case. Raises InputError where it has no spec."""
    family, _, name = case_id.partition("/")
    spec = _specs(family)[name]
    if isinstance(spec, str):
        raise InputError(f"{case_id} has no spec: {spec}")
    if family == MODELS:
        return _architecture(case_id, models.ArchitectureSpec(**spec))
    calls = [operators.CallSpec(**call) for call in spec]
    parts = [Part(str(call), call.kind, functools.partial(_one_call, case_id, name, call)) for call in calls]
    whole = parts[0].subject() if len(calls) == 1 else _subject(case_id, operators.all_calls(name, calls))
    return dataclasses.replace(whole, parts=parts)


def _architecture(case_id: str, spec: models.ArchitectureSpec) -> Subject:
    def part(name: str) -> Subject:
        return dataclasses.replace(spec.subject(case_id, name), share_of_shapes=_SHARE_OF_SHAPES)

    parts = [Part(name, number, functools.partial(part, name)) for number, name in enumerate(spec.parts)]
    return dataclasses.replace(parts[0].subject(), parts=parts if len(parts) > 1 else (), is_first_part=True)


def _one_call(case_id: str, name: str, call: operators.CallSpec) -> Subject:
    return _subject(case_id, operators.one_call(name, call))


def _subject(case_id: str, text: str) -> Subject:
    subject = parse_case(case_id, GeneratedCase(f"{case_id}.py", text))
    is_long = not subject.case.signature.domain.ranges.keys().isdisjoint(operators.LONG_DIMS)
    share = _SHARE_WITH_LONG_DIMS if is_long else _SHARE_OF_SHAPES
    return dataclasses.replace(subject, share_of_shapes=share, is_generated=True)


@functools.cache
def _causes() -> dict[str, list[str]]:
    causes: dict[str, list[str]] = json.loads((ATLAS / "causes.json").read_bytes())
    return causes


@functools.cache
def _calls() -> dict[str, dict[str, str]]:
    calls: dict[str, dict[str, str]] = json.loads((ATLAS / "called.json").read_bytes())["specs"]
    return calls


@functools.cache
def _specs(family: str) -> dict[str, Any]:
    specs: dict[str, Any] = json.loads((ATLAS / _FILES[family]).read_bytes())["specs"]
    return specs
