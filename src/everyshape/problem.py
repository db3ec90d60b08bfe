"""A problem: a model that says what is right, a description of its inputs, and any graph that came with it."""

import dataclasses
import math
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from everyshape.evidence import Entry
from everyshape.graph_sources import UserFile
from everyshape.options import DEFAULT_SHAPES, Options
from everyshape.protocol.tensor import Tensors
from everyshape.results.result import Assumption
from everyshape.sources.base import ModelSource, ModelSpec
from everyshape.sources.graph_file import GraphModel
from everyshape.spec.case import ORIGINAL, Case, Definition, Workaround
from everyshape.spec.domain import Domain, format_range
from everyshape.spec.expression import Sizes
from everyshape.spec.signature import Signature
from everyshape.spec.trees import is_within
from everyshape.wording import TABLE_ENDS

# Two inputs whose names differ in a number are as short to list as to write with a wildcard.
_FEWEST_UNDER_A_WILDCARD = 3


class Bound(NamedTuple):
    """The highest size of a dim, and in words `why` it ends there."""

    size: int
    why: str

    @classmethod
    def of_model(cls, size: int, reference: str, is_table: bool) -> "Bound":
        return cls(size, TABLE_ENDS if is_table else f"beyond which {reference} raises")


@dataclass(frozen=True)
class InputSpec:
    """The one description of a model's inputs, and of which outputs count.

    `samples` are real inputs. `assumptions` has each fact with its ground, where any was inferred. The signature has
    the near sizes, which are searched closely. Each dim in `beyond` goes on from there to that size, and `bounds` has
    those that are known to end. `known_work` is the work of a run at some sizes.
    """

    signature: Signature
    constants: Mapping[str, Any] = field(default_factory=dict)
    ignore: Sequence[str] = ()
    ignore_padding: Mapping[str, str] = field(default_factory=dict)
    samples: Sequence[Tensors] = field(default=(), repr=False)
    assumptions: Sequence[Assumption] = ()
    # The inputs whose values nobody declared. Their ranges say where to start, and bound nothing.
    inferred: frozenset[str] = frozenset()
    beyond: Mapping[str, int] = field(default_factory=dict)
    bounds: Mapping[str, Bound] = field(default_factory=dict)
    known_work: Sequence[tuple[Sizes, float]] = ()
    # The number of shapes that the model's cost allows, where that is fewer than usual.
    affordable_shapes: int | None = None
    share_of_shapes: float = 1.0

    @classmethod
    def of_case(cls, case: Case, **more: Any) -> "InputSpec":
        return cls(case.signature, case.constants, case.ignore, case.ignore_padding, **more)

    @classmethod
    def declared_by(cls, options: Options, **more: Any) -> "InputSpec":
        """The options are checked as the same fields of a case file are. Raises InputError."""
        names = ("inputs", "dims", "where", "example", "constants", "ignore", "ignore_padding")
        return cls.of_case(
            Case(Definition("model"), **{name: getattr(options, name) for name in names}), **more
        )

    @property
    def is_inferred(self) -> bool:
        return bool(self.assumptions)

    @property
    def example_work(self) -> float:
        """The work of a run at the example, or 0 where that was not counted."""
        return self.known_work[0][1] if self.known_work else 0.0

    def whole_domain(self, signature: Signature | None = None) -> Domain:
        """The near sizes and the far ones."""
        signature = signature or self.signature
        return signature.domain_up_to(self.beyond) if self.beyond else signature.domain

    def is_ignored(self, output: str) -> bool:
        return any(is_within(output, ignored) for ignored in self.ignore)

    def most_shapes(self, options: Options) -> int:
        return math.ceil((options.shapes or self.affordable_shapes or DEFAULT_SHAPES) * self.share_of_shapes)

    def option_for(self, shapes: int) -> int:
        """The value of `--shapes` that gives this problem so many."""
        return math.ceil(shapes / self.share_of_shapes)

    def as_flags(self) -> list[str]:
        """The flags that would declare the same."""
        signature = self.signature
        dims = [f"{name}={format_range(*span)}" for name, span in self.whole_domain().ranges.items()]
        specs = {name: tensor.text for name, tensor in signature.inputs.items()}
        pairs = [("--input", f"{name}={text}") for name, text in _grouped(specs)]
        if dims:
            pairs.append(("--dim", ",".join(dims)))
        pairs += [("--where", rule.text) for rule in signature.where]
        pairs += [("--ignore-padding", f"{output}={mask}") for output, mask in self.ignore_padding.items()]
        return [shlex.join(pair) for pair in pairs]


class OperatorCall(NamedTuple):
    """One of several calls that a problem makes at once.

    Where an exporter lacks an operator, all of one `kind` fail.
    """

    label: str
    kind: int
    problem: Callable[[], "Problem"]


@dataclass(frozen=True)
class Problem:
    """What is checked under one `name`. Without a `graph` of the user's, each target's exporter makes one.

    `known` is the evidence that loading has left, such as a size that could not be tried. `case` and `path` are those
    of a case file. It makes all of its `calls` at once, unless it `is_first_call` itself.
    """

    name: str
    model: ModelSource
    inputs: InputSpec
    graph: UserFile | None = None
    known: Sequence[Entry] = ()
    case: Case | None = None
    path: Path | None = None
    calls: Sequence[OperatorCall] = field(default=(), repr=False, compare=False)
    is_first_call: bool = False

    @property
    def has_torch_model(self) -> bool:
        return not isinstance(self.model, GraphModel)

    @property
    def variants(self) -> list[str]:
        return [ORIGINAL, *self.case.variants] if self.case else [ORIGINAL]

    def workaround(self, variant: str) -> Workaround | None:
        return self.case.variants.get(variant) if self.case else None

    def model_spec(self, variant: str = ORIGINAL, signature: Signature | None = None) -> ModelSpec:
        inputs = self.inputs
        return ModelSpec(
            self.model, variant, signature or inputs.signature, dict(inputs.constants), list(inputs.ignore)
        )

    def but(self, **changes: Any) -> "Problem":
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class Unsearchable:
    """A file or an export of a script that makes no problem, such as a damaged file. `known` says why."""

    name: str
    known: Sequence[Entry]


def _grouped(inputs: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """One name for all that a container holds, or for paths that differ only in numbers, where the specs are equal."""
    done: set[str] = set()
    for path, text in inputs.items():
        if path in done:
            continue
        containers = [path[: found.start()] for found in re.finditer(r"[.\[]", path)]
        groups = [(name, re.escape(name) + r"[.\[].*", 2) for name in containers]
        wildcard = re.sub(r"\d+", "*", path)
        groups.append((wildcard, ".*".join(map(re.escape, wildcard.split("*"))), _FEWEST_UNDER_A_WILDCARD))
        for name, pattern, fewest in groups:
            members = [other for other in inputs if re.fullmatch(pattern, other)]
            if len(members) >= fewest and all(inputs[member] == text for member in members):
                done.update(members)
                yield name, text
                break
        else:
            yield path, text
