"""`Case` and `Workaround`: what a case file declares."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from everyshape.spec.errors import InputError, hint
from everyshape.spec.signature import Signature

ORIGINAL = "original"
# In `ignore_padding`, each output that has a position for each token.
ALL_OUTPUTS = "*"

# Deeper than any real argument. It ends the recursion on a constant that contains itself.
_MAX_NESTING = 32


def masks_and_axis(text: str) -> tuple[list[str], int | None]:
    """The masks and the axis in `mask+other_mask:2`, where 2 is the axis of an output that holds the positions."""
    found = re.fullmatch(r"(.*):\s*(-?\d{1,2})", text)
    return [name.strip() for name in (found[1] if found else text).split("+")], found and int(found[2])


class Definition:
    """The host's stand-in for a class or function that only a worker imports."""

    def __init__(self, name: str, doc: str = "", code: str = "") -> None:
        self.__name__ = name
        self.doc = doc
        self.code = code

    def __call__(self, *arguments: object) -> NoReturn:
        raise TypeError(f"{self.__name__} can be called only in a worker")


@dataclass(frozen=True)
class Workaround:
    """Another way to export a case. Its graph is compared with the original module's eager output.

    `module` builds other code and takes the original's parameters, `example` replaces export sizes, and
    `patch` edits the `onnx.ModelProto` in place or returns a new one.
    """

    name: str
    module: Callable[[], Any] | None = None
    example: Mapping[str, int] | None = None
    patch: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[\w.-]+", self.name) or self.name == ORIGINAL:
            raise InputError(f"a workaround needs a one-word name other than {ORIGINAL!r}, not {self.name!r}")
        if self.module is None and self.example is None and self.patch is None:
            raise InputError(f"workaround {self.name!r} changes nothing: give it module=, example= or patch=")
        if not all(part is None or callable(part) for part in (self.module, self.patch)):
            raise InputError(f"module= and patch= of workaround {self.name!r} must be classes or functions")


@dataclass(frozen=True)
class Case:
    """A module, the shapes it accepts and the ways around its faults. docs/cases.md lists the fields."""

    module: Callable[[], Any]
    inputs: Mapping[str, str]
    dims: Mapping[str, Any] = field(default_factory=dict)
    where: Sequence[str] = ()
    example: Mapping[str, int] | None = None
    workarounds: Sequence[Workaround | Callable[[], Any]] = ()
    sources: Sequence[str] = ()
    min_torch: str | None = None
    requires: Sequence[str] = ()
    no_workaround: str | None = None
    make_inputs: Callable[[dict[str, Any], dict[str, int]], Mapping[str, Any]] | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    ignore: Sequence[str] = ()
    ignore_padding: Mapping[str, str] = field(default_factory=dict)

    signature: Signature = field(init=False, repr=False, compare=False)
    variants: Mapping[str, Workaround] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not callable(self.module):
            raise InputError(
                "the first argument of Case must be a module class or a function that builds one"
            )
        object.__setattr__(self, "signature", Signature(self.inputs, self.dims, self.where, self.example))
        for name in ("sources", "requires", "ignore"):
            texts = getattr(self, name)
            if not isinstance(texts, (list, tuple)) or not all(isinstance(text, str) for text in texts):
                raise InputError(f"{name}= must be a list of strings")
        for name in ("constants", "ignore_padding"):
            if not isinstance(getattr(self, name), Mapping):
                raise InputError(f"{name}= must be a dict")
        object.__setattr__(self, "constants", plain_constant(dict(self.constants)))
        if self.min_torch is not None and not (
            isinstance(self.min_torch, str) and re.fullmatch(r"\d+(\.\d+){0,2}", self.min_torch)
        ):
            raise InputError(f"min_torch= must be a version in quotes, like '1.12', not {self.min_torch!r}")
        if not isinstance(self.no_workaround, (str, type(None))):
            raise InputError("no_workaround= must be a sentence that says why there is none")
        if self.make_inputs is not None and not callable(self.make_inputs):
            raise InputError("make_inputs must be a function of (inputs, sizes)")
        for mask in self.ignore_padding.values():
            if not isinstance(mask, str) or not set(masks_and_axis(mask)[0]) <= set(self.inputs):
                raise InputError(f"the padding mask {mask!r} is not an input: {hint(str(mask), self.inputs)}")
        for name in self.constants:
            if name in self.signature.arguments:
                raise InputError(f"{name!r} is both an input and a constant: remove one")
        object.__setattr__(self, "variants", self._name_variants())

    def signature_of(self, variant: str) -> Signature:
        example = None if variant == ORIGINAL else self.variants[variant].example
        return self.signature if example is None else self.signature.with_example(example)

    def _name_variants(self) -> dict[str, Workaround]:
        if not isinstance(self.workarounds, (list, tuple)):
            raise InputError("workarounds= must be a list of classes and Workaround(...) entries")
        variants: dict[str, Workaround] = {}
        for entry in self.workarounds:
            if not isinstance(entry, Workaround):
                if not callable(entry):
                    raise InputError(f"a workaround must be a class or a Workaround(...), not {entry!r}")
                entry = Workaround(entry.__name__, module=entry)
            if entry.name in variants:
                raise InputError(f"two workarounds are named {entry.name!r}: rename one")
            if entry.example is not None:
                self.signature.with_example(entry.example)
            variants[entry.name] = entry
        return variants


def plain_constant(value: Any, depth: int = 0) -> Any:
    """The same value in Python's own types, which every worker has. A tuple stays a tuple. Raises InputError."""
    if value is None or isinstance(value, bool):
        return value
    if depth < _MAX_NESTING:
        if isinstance(value, str):
            return str.__str__(value)
        for number in (int, float):
            if isinstance(value, number):
                return number(value)
        for sequence in (tuple, list):
            if isinstance(value, sequence):
                return sequence(plain_constant(item, depth + 1) for item in value)
        if isinstance(value, dict):
            return {plain_constant(k, depth + 1): plain_constant(v, depth + 1) for k, v in value.items()}
    raise InputError(
        f"constants= may hold only numbers, strings, booleans, None, tuples, lists and dicts, {_MAX_NESTING} deep"
    )
