"""What a reader picks: a torch, an exporter, an opset and a runtime. Which are the usual ones, and what each is."""

import collections
from collections.abc import Collection

from everyshape.report.phrases import torches_of
from everyshape.results.result import Target
from everyshape.spec.runtime_names import DEFAULT_DEPLOYMENT, Deployment, split_runtime
from everyshape.stacks.catalog import DEFAULT_TORCH, RUNTIMES, TOOLS, at_least

EXPORTERS = {
    "torchscript": "the tracing exporter, `torch.onnx.export(dynamo=False)`",
    "dynamo": "`torch.onnx.export(dynamo=True)` with ranges in `dynamic_shapes`",
    "dynamo-axes": "`torch.onnx.export(dynamo=True)` with names in `dynamic_axes`",
    "transformers": "transformers' own `OnnxExporter`",
    "file": "a graph that was exported beforehand",
}
_USUAL_OPSETS = (18, 17)
_FIRST_WITH_DYNAMO_AS_DEFAULT = "2.9"


def default_exporter(torch: str) -> str:
    return "dynamo" if at_least(torch, _FIRST_WITH_DYNAMO_AS_DEFAULT) else "torchscript"


def about_runtime(deployment: Deployment) -> str:
    tools, (kind, version) = deployment.after, split_runtime(deployment.runtime)
    about = RUNTIMES[kind].about if kind in RUNTIMES else kind
    after = " and then ".join(TOOLS[tool].about if tool in TOOLS else tool for tool in tools)
    return about + (f", in release {version}" if version else "") + (f", after {after}" if tools else "")


def opset_preference(targets: Collection[Target]) -> list[int]:
    """Where a reader names none, the first that ran is meant: those of the atlas, and then the highest."""
    opsets = {target.opset for target in targets if target.opset}
    return sorted(opsets, key=lambda opset: (opset not in _USUAL_OPSETS, -opset))


def usual_targets(targets: Collection[Target]) -> list[Target]:
    """On the default torch, or else the newest, each of torch's exporters at its usual opset. Its default is first."""
    main = [target for target in targets if target.deployment == DEFAULT_DEPLOYMENT] or list(targets)
    torch = DEFAULT_TORCH if DEFAULT_TORCH in torches_of(main) else torches_of(main)[-1]
    preferred, by_exporter = [*opset_preference(main), None], collections.defaultdict(list)
    for target in sorted(
        (t for t in main if t.torch == torch), key=lambda t: (t.order()[2], preferred.index(t.opset))
    ):
        by_exporter[target.exporter].append(target)
    names = [name for name in (default_exporter(torch), "torchscript", "dynamo") if name in by_exporter]
    return [by_exporter[name][0] for name in dict.fromkeys(names or by_exporter)]
