"""Which cells a run has: the default targets, the full matrix, or the product of what was named."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from everyshape.engine.cell import EXPORTERS, Cell
from everyshape.engine.session import FIRST_DYNAMO, at_least
from everyshape.results.result import Target
from everyshape.spec.errors import InputError, hint
from everyshape.spec.registry import FOUNDING_FAMILIES, case_files
from everyshape.spec.subject import Subject
from everyshape.stacks.catalog import DEFAULT_TORCH, RUNTIMES, STACKS, TORCH_STACKS, torch_version
from everyshape.stacks.interpreters import Interpreters

USUAL_OPSETS = {"torchscript": 17, "dynamo": 18, "dynamo-axes": 18}
_EXTRA_ON_DEFAULT_TORCH = (("dynamo", 20), ("dynamo", 23), ("dynamo-axes", 18))

# A torch version, and the interpreter that has it (None for its pinned stack).
_Torch = tuple[str, str | None]


@dataclass(frozen=True)
class Choice:
    """What the flags named. Raises InputError."""

    torches: Sequence[str] = ()
    pythons: Sequence[str] = ()
    exporters: Sequence[str] = ()
    opsets: Sequence[int] = ()
    runtimes: Sequence[str] = ()
    matrix: bool = False

    def __post_init__(self) -> None:
        for kind, names, known in [
            ("exporter", self.exporters, EXPORTERS),
            ("runtime", self.runtimes, RUNTIMES),
        ]:
            for name in names:
                if name not in known:
                    raise InputError(f"unknown {kind} {name!r}: {hint(name, known)}")
        for opset in self.opsets:
            if type(opset) is not int or not 1 <= opset <= 99:
                raise InputError(f"an opset is a whole number such as 17, not {opset!r}")
        object.__setattr__(self, "torches", [torch_version(str(asked)) for asked in self.torches])

    @property
    def is_default(self) -> bool:
        return not any([self.torches, self.pythons, self.exporters, self.opsets, self.runtimes, self.matrix])


def registry_cells(subjects: Sequence[Subject], choice: Choice, interpreters: Interpreters) -> list[Cell]:
    if choice.matrix:
        torches = _named_torches(choice, interpreters) or [(v, None) for v in TORCH_STACKS if v != "latest"]
        targets = [(target, python) for version, python in torches for target in _matrix(version, choice)]
    else:
        torches = _named_torches(choice, interpreters) or [
            _default_torch(interpreters, ("onnx", "onnxscript"))
        ]
        runtimes = (
            ("ort-cpu", "ort-cuda", "onnx-tf") if choice.is_default else choice.runtimes or ("ort-cpu",)
        )
        targets = [(t, python) for version, python in torches for t in _product(version, choice, runtimes)]
    slow_subset = _one_per_family() if choice.is_default else set()

    def wanted(subject: Subject, runtime: str) -> bool:
        if choice.is_default and runtime == "onnx-tf":
            return subject.id in slow_subset
        return subject.family in FOUNDING_FAMILIES or not (choice.matrix and RUNTIMES[runtime].trains)

    cells = [
        Cell(subject, variant, target, python)
        for subject in subjects
        for variant in subject.variants
        for target, python in targets
        if wanted(subject, target.runtime)
    ]
    return list({cell.key: cell for cell in cells}.values())


def check_cells(subject: Subject, choice: Choice, interpreters: Interpreters) -> list[Cell]:
    """Both exporters where the torch has them, at that torch's default opset, on ort-cpu."""
    torches = _named_torches(choice, interpreters) or [_default_torch(interpreters, ())]
    runtimes = choice.runtimes or ("ort-cpu",)
    if subject.onnx and (
        choice.exporters or choice.opsets or any(RUNTIMES[name].trains for name in runtimes)
    ):
        raise InputError("--onnx checks an export that exists: leave out --exporter, --opset and ortmodule")
    cells = [
        Cell(subject, subject.variants[0], target, python)
        for version, python in torches
        for target in (
            [Target(version, None, None, runtime) for runtime in runtimes]
            if subject.onnx
            else _product(version, choice, runtimes, leave_opset=True)
        )
    ]
    return list({cell.key: cell for cell in cells}.values())


def shard(cells: Sequence[Cell], which: str) -> list[Cell]:
    """Shard `i/n`. Whole cases are dealt out by name, so that each is exported in one shard only."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", which)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"cannot read the shard {which!r}: write i/n with i from 1 to n, like 2/4")
    return [
        cell for cell in cells if zlib.crc32(cell.subject.id.encode()) % int(match[2]) == int(match[1]) - 1
    ]


def _named_torches(choice: Choice, interpreters: Interpreters) -> list[_Torch]:
    named: dict[str, str | None] = dict.fromkeys(choice.torches)
    for interpreter in map(interpreters.at, choice.pythons):
        if named.setdefault(interpreter.torch, interpreter.path) != interpreter.path:
            raise InputError(
                f"torch {interpreter.torch} is named twice, and results would clash: run each alone"
            )
    return list(named.items())


def _default_torch(interpreters: Interpreters, also_needs: tuple[str, ...]) -> _Torch:
    current = interpreters.current()
    if all(current.version(name) for name in ("torch", *also_needs)):
        return current.torch, current.path
    return DEFAULT_TORCH, None


def _product(
    version: str, choice: Choice, runtimes: Sequence[str], leave_opset: bool = False
) -> Iterator[Target]:
    usual = ["torchscript", *(["dynamo"] if at_least(version, FIRST_DYNAMO) else [])]
    for runtime in (RUNTIMES[name] for name in runtimes):
        torch = (STACKS[runtime.stack].torch or version) if runtime.trains else version
        exporters = runtime.opsets if runtime.trains else choice.exporters or runtime.opsets or usual
        for exporter in exporters:
            fallback = None if leave_opset else _usual_opset(version, exporter)
            usual_opsets: Sequence[int | None] = [runtime.opsets.get(exporter, fallback)]
            for opset in choice.opsets or usual_opsets:
                yield Target(torch, exporter, opset, runtime.name)


def _usual_opset(version: str, exporter: str) -> int:
    """Before torch 1.13 the TorchScript exporter stops short of the usual opset."""
    return USUAL_OPSETS[exporter] if exporter != "torchscript" or at_least(version, "1.13") else 13


def _matrix(version: str, choice: Choice) -> Iterator[Target]:
    """The full matrix on one torch, filtered by what was named."""
    stack = TORCH_STACKS.get(version, TORCH_STACKS["latest"])
    exports = [("torchscript", opset) for opset in stack.opsets]
    exports += [("dynamo", USUAL_OPSETS["dynamo"])] if stack.dynamo else []
    exports += _EXTRA_ON_DEFAULT_TORCH if version == DEFAULT_TORCH else ()
    targets = [Target(version, exporter, opset, "ort-cpu") for exporter, opset in exports]
    for runtime in RUNTIMES.values():
        home = STACKS[runtime.stack].torch if runtime.trains else DEFAULT_TORCH
        if (
            version == home
            and runtime.name != "ort-cpu"
            and (not runtime.opt_in or runtime.name in choice.runtimes)
        ):
            targets += _product(version, Choice(), [runtime.name])
    for target in targets:
        filters = [
            (target.exporter, choice.exporters),
            (target.opset, choice.opsets),
            (target.runtime, choice.runtimes),
        ]
        if all(not named or value in named for value, named in filters):
            yield target


def _one_per_family() -> set[str]:
    """The registry's cases that the default run takes to TensorFlow, whose conversions are slow."""
    ids = list(case_files())
    firsts = {case_id.partition("/")[0]: case_id for case_id in reversed(ids)}
    return {*firsts.values(), *(case_id for case_id in ids if case_id.partition("/")[0] in FOUNDING_FAMILIES)}
