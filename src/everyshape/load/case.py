"""A case file, or a generated case. It declares all of its inputs, so nothing is inferred."""

import functools
from collections.abc import Callable

from everyshape.problem import InputSpec, OperatorCall, Problem
from everyshape.sources.subject import Subject


def load_case(subject: Subject) -> Problem:
    spec = InputSpec.of_case(subject.case, share_of_shapes=subject.share_of_shapes)
    calls = [
        OperatorCall(part.label, part.kind, functools.partial(_load_later, part.subject))
        for part in subject.parts
    ]
    return Problem(subject.id, subject.source, spec, case=subject.case, path=subject.path, calls=calls)


def _load_later(subject: Callable[[], Subject]) -> Problem:
    return load_case(subject())
