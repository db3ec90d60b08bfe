"""The text of an operator's case files: one for each of its calls, and one that makes them all at once."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from everyshape.spec.expression import Expression
from everyshape.spec.tensors import parse_tensor

DIMS, LONG_DIMS = "abcde", "hw"
# The number of sizes that a dim takes. A scale or a stride may go wrong only at a long one.
SPAN, _LONG_SPAN = 10, 48
# Steps above each dim's lowest size. They all differ, since an export specialises on equal sizes.
_EXAMPLE = dict(zip(DIMS + LONG_DIMS, (4, 3, 6, 5, 7, 14, 18)))


def span_of(dim: str) -> int:
    return _LONG_SPAN if dim in LONG_DIMS else SPAN


def linear_text(dim: str, slope: int, offset: int) -> str:
    return (dim if slope == 1 else f"{slope}*{dim}") + (f"{offset:+}" if offset else "")


@dataclass(frozen=True)
class CallSpec:
    """One call of an operator, as atlas/operators.json has it. Calls of one `kind` run the same kernels.

    `buffers` has the Python that makes each weight, and `structures` an expression in `{0}` for some inputs.
    """

    code: str
    inputs: Mapping[str, str]
    dims: Mapping[str, Sequence[int]]
    kind: int
    buffers: Mapping[str, str] = field(default_factory=dict)
    structures: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.code} on {', '.join(f'{name}: {text}' for name, text in self.inputs.items())}"

    def module(self, name: str) -> str:
        lines = [f"class {name}(torch.nn.Module):"]
        if self.buffers:
            made = [f"        self.register_buffer({n!r}, {code})" for n, code in self.buffers.items()]
            lines += ["    def __init__(self):", "        super().__init__()", *made, ""]
        return "\n".join(
            [*lines, f"    def forward(self, {', '.join(self.inputs)}):", f"        return {self.code}"]
        )

    def from_one(self, text: str) -> str:
        """An input's spec in dims that start at 1, as those of all calls do when they are made together."""

        def shifted(axis: Expression) -> str:
            dim, slope, offset = axis.linear() or ("", 0, 0)
            return linear_text(dim, slope, offset + slope * (self.dims[dim][0] - 1)) if dim else axis.text

        def in_range(found: re.Match[str]) -> str:
            return f"({linear_text(found[0], 1, self.dims[found[0]][0] - 1)})"

        tensor, (_, colon, values) = parse_tensor(text), text.partition(":")
        values = re.sub(rf"\b[{DIMS}]\b", in_range, values)
        return f"{tensor.dtype}[{', '.join(map(shifted, tensor.shape))}]{colon}{values}"


def one_call(name: str, call: CallSpec) -> str:
    summary = f"A call of `{name}`."
    return _case_file(summary, [call.module("Call")], "Call", call.inputs, call.dims, call.structures)


def all_calls(name: str, calls: Sequence[CallSpec]) -> str:
    """Output N is that of call N. The calls share inputs where they can, so that special values reach them all."""
    shared: dict[tuple[str, str | None, int], str] = {}
    made = []
    for number, call in enumerate(calls):
        uses: collections.Counter[tuple[str, str | None]] = collections.Counter()
        arguments = []
        for operand, text in call.inputs.items():
            alike = call.from_one(text), call.structures.get(operand)
            uses[alike] += 1
            arguments.append(shared.setdefault((*alike, uses[alike]), f"x{len(shared)}"))
        made.append(f"            self.calls[{number}]({', '.join(arguments)}),")
    names = [f"Call{number}" for number in range(len(calls))]
    together = [
        "class Calls(torch.nn.Module):",
        "    def __init__(self):",
        "        super().__init__()",
        f"        self.calls = torch.nn.ModuleList([{', '.join(f'{each}()' for each in names)}])",
        "",
        f"    def forward(self, {', '.join(shared.values())}):",
        "        return (",
        *made,
        "        )",
    ]
    return _case_file(
        f"{len(calls)} calls of `{name}`.",
        [*map(CallSpec.module, calls, names), "\n".join(together)],
        "Calls",
        {variable: text for (text, _, _), variable in shared.items()},
        {dim: (1, span_of(dim)) for dim in _EXAMPLE if any(dim in call.dims for call in calls)},
        {variable: structure for (_, structure, _), variable in shared.items() if structure},
    )


def _case_file(
    summary: str,
    classes: Sequence[str],
    module: str,
    inputs: Mapping[str, str],
    dims: Mapping[str, Sequence[int]],
    structures: Mapping[str, str],
) -> str:
    arguments = [
        module,
        f"inputs={dict(inputs)}",
        f"dims={ {dim: tuple(ends) for dim, ends in dims.items()} }",
        f"example={ {dim: low + _EXAMPLE[dim] for dim, (low, _) in dims.items()} }",
    ]
    hook, imports = [], ["torch"]
    if any("torchvision." in each for each in classes):
        imports.append("torchvision")
        arguments.append('requires=["torchvision"]')
    if structures:
        made = [f"        {name!r}: {text.format(f'inputs[{name!r}]')}," for name, text in structures.items()]
        hook = ["\n".join(["def with_structure(inputs, sizes):", "    return {", *made, "    }"])]
        arguments.append("make_inputs=with_structure")
    case = "\n".join(["case = Case(", *(f"    {argument}," for argument in arguments), ")"])
    head = "\n".join(
        [f'"""{summary}"""\n', *(f"import {name}" for name in imports), "\nfrom everyshape import Case"]
    )
    return "\n\n\n".join([head, *classes, *hook, case]) + "\n"
