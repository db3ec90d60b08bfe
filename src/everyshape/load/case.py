"""A case file, or a generated case. It describes all of its inputs, so nothing is inferred as it is loaded."""

import functools
from collections.abc import Callable

from everyshape.problem import Bound, InputSpec, OperatorCall, Problem
from everyshape.sources.subject import Subject


def load_case(subject: Subject) -> Problem:
    found = dict(subject.inferred)
    found["inferred"] = frozenset(found.get("inferred", ()))
    found["bounds"] = {dim: Bound(*bound) for dim, bound in found.get("bounds", {}).items()}
    spec = InputSpec.of_case(subject.case, share_of_shapes=subject.share_of_shapes, **found)
    calls = [
        OperatorCall(part.label, part.kind, functools.partial(_load_later, part.subject))
        for part in subject.parts
    ]
    return Problem(
        subject.id,
        subject.source,
        spec,
        case=subject.case,
        path=subject.path,
        calls=calls,
        is_first_call=subject.is_first_part,
    )


def _load_later(subject: Callable[[], Subject]) -> Problem:
    return load_case(subject())
