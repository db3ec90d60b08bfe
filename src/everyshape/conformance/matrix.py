"""Which cells a run of the registry has: the default targets, the full matrix, or the product of what was named."""

import re
import zlib
from collections.abc import Iterator, Sequence

from everyshape.atlas.catalog import MODELS
from everyshape.engine.cell import Cell
from everyshape.engine.targets import cell_on, named_torches, settled, targets_on, torches_of
from everyshape.exporters import DYNAMO, TORCHSCRIPT, TRANSFORMERS
from everyshape.load.case import load_case
from everyshape.options import Options
from everyshape.registry import case_files
from everyshape.results.result import Target
from everyshape.sources.subject import Subject
from everyshape.spec.errors import InputError
from everyshape.spec.runtime_names import DEFAULT_DEPLOYMENT, DEFAULT_RUNTIME, Deployment
from everyshape.stacks.catalog import (
    DEFAULT_TORCH,
    RUNTIMES,
    TOOLS,
    TORCH_STACKS,
    Runtime,
    at_least,
    find_runtime,
)
from everyshape.stacks.interpreters import Interpreters

_EXTRA_ON_DEFAULT_TORCH = (("dynamo", 20), ("dynamo", 23), ("dynamo-axes", 18), ("transformers", 18))
_DEFAULT_RUN = (DEFAULT_DEPLOYMENT, Deployment("ort-cuda"), Deployment("onnx-tf"))


def registry_cells(subjects: Sequence[Subject], options: Options, interpreters: Interpreters) -> list[Cell]:
    options = settled(options, interpreters)
    named = [options.torch, options.python, options.exporter, options.opset, options.named_deployments]
    is_default = not (any(named) or options.runtime_python or options.matrix)
    if options.matrix:
        torches = named_torches(options, interpreters) or [(v, None) for v in TORCH_STACKS if v != "latest"]
        targets = [(t, python) for version, python in torches for t in _matrix(version, options)]
    else:
        torches = torches_of(options, interpreters, ("onnx", "onnxscript"))
        deployments = _DEFAULT_RUN if is_default else options.deployments
        targets = [
            (t, python) for version, python in torches for t in targets_on(version, options, deployments)
        ]
    samples = {name: _default_sample(each) for name, each in RUNTIMES.items() if each.default_families}

    def wanted(subject: Subject, target: Target) -> bool:
        if options.matrix and subject.is_generated:
            return target in atlas_targets(subject.family, target.torch)
        if options.matrix and target.exporter == TRANSFORMERS.name:
            return False
        if options.matrix and (families := find_runtime(target.runtime).matrix_families):
            return subject.family in families
        if is_default and subject.is_generated:
            return target.runtime == DEFAULT_RUNTIME
        if is_default and target.runtime in samples:
            return subject.id in samples[target.runtime]
        return True

    cells = [
        cell_on(problem, variant, target, python, options, interpreters)
        for subject, problem in zip(subjects, map(load_case, subjects), strict=True)
        for variant in subject.variants
        for target, python in targets
        if wanted(subject, target)
    ]
    return list({cell.key: cell for cell in cells}.values())


def atlas_targets(family: str, torch: str) -> list[Target]:
    """The atlas's part of the matrix. Only the default torch has transformers, and old ones are not asked about."""
    if family == MODELS:
        exporters = [TORCHSCRIPT, DYNAMO, TRANSFORMERS] if torch == DEFAULT_TORCH else []
    else:
        exporters = [TORCHSCRIPT, DYNAMO] if torch == "latest" or at_least(torch, DEFAULT_TORCH) else []
    return [Target(torch, each.name, each.usual_opset(torch), DEFAULT_RUNTIME) for each in exporters]


def shard(cells: Sequence[Cell], which: str) -> list[Cell]:
    """The cells of shard `i/n`. Whole cases are dealt out by name, so that each is exported only once."""
    return [cell for cell in cells if is_in_shard(cell.problem.name, which)]


def is_in_shard(case: str, which: str | None) -> bool:
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", which or "1/1")
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"cannot read the shard {which!r}: write i/n with i from 1 to n, like 2/4")
    return zlib.crc32(case.encode()) % int(match[2]) == int(match[1]) - 1


def _matrix(version: str, options: Options) -> Iterator[Target]:
    """The full matrix on one torch, filtered by what was named."""
    stack = TORCH_STACKS.get(version, TORCH_STACKS["latest"])
    exports = [("torchscript", opset) for opset in stack.opsets]
    exports += [("dynamo", DYNAMO.usual_opset(version))] if stack.dynamo else []
    exports += _EXTRA_ON_DEFAULT_TORCH if version == DEFAULT_TORCH else ()
    targets = [Target(version, exporter, opset, DEFAULT_RUNTIME) for exporter, opset in exports]
    older = [f"{runtime.name}@{each}" for runtime in RUNTIMES.values() for each in runtime.older]
    alone = [Deployment(name) for name in [*RUNTIMES, *older]]
    after_a_tool = [Deployment(after=(tool,)) for tool in TOOLS]
    asked = options.named_deployments
    for deployment in dict.fromkeys([*alone, *after_a_tool, *asked]):
        runtime = find_runtime(deployment.runtime)
        home = runtime.stack.torch or DEFAULT_TORCH
        is_wanted = not runtime.opt_in or deployment in asked
        if version == home and deployment != DEFAULT_DEPLOYMENT and is_wanted:
            targets += targets_on(version, Options(), [deployment])
    for target in targets:
        filters = [
            (target.exporter, options.exporter),
            (target.opset, options.opset),
            (target.deployment, asked),
        ]
        if all(not named or value in named for value, named in filters):
            yield target


def _default_sample(runtime: Runtime) -> set[str]:
    """The cases that the default run takes to a slow runtime: its own families, and one case of each other."""
    ids = list(case_files())
    firsts = {case_id.partition("/")[0]: case_id for case_id in reversed(ids)}
    whole = [case_id for case_id in ids if case_id.partition("/")[0] in runtime.default_families]
    return {*firsts.values(), *whole}
