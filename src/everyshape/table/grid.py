"""The layout of the table: its statuses, its columns, and the targets that a reader sees first."""

import collections
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from everyshape.results.result import Result, Target
from everyshape.spec.runtime_names import DEFAULT_DEPLOYMENT, Deployment, split_runtime
from everyshape.stacks.catalog import DEFAULT_TORCH, RUNTIMES, TOOLS, at_least
from everyshape.table.case_summary import CaseSummary
from everyshape.table.phrases import torches_of

SHORT = {"torchscript": "ts", "dynamo-axes": "axes"}
MARKS = {
    "mismatch": "≠",
    "fail": "✗",
    "unsupported": "∅",
    "inconclusive": "◐",
    "invalid": "?",
    "pass": "✓",
    "shapes": "□",
    "skip": "·",
}
WORDS = {**{status: status for status in MARKS}, "shapes": "right shapes", "skip": "not run"}
PLAIN_WORDS = {
    "pass": "safe",
    "shapes": "right shapes",
    "mismatch": "wrong answer",
    "fail": "error",
    "unsupported": "unsupported",
    "inconclusive": "inconclusive",
    "invalid": "no verdict",
    "skip": "not run",
}
MEANINGS = {
    "pass": "every shape tried agrees with eager torch",
    "shapes": "the output shapes are right, and this runtime gives no values to compare",
    "mismatch": "at some input it runs, and the answer is wrong",
    "fail": "an error at export, load or run time",
    "inconclusive": "nothing failed, but something could not be tried or compared",
    "invalid": "the case itself is at fault",
    "skip": "no result here",
}
ATLAS_MEANINGS = {
    **{status: text for status, text in MEANINGS.items() if status != "shapes"},
    "unsupported": "the exporter has no translation of the operator",
}
EXPORTERS = {
    "torchscript": "the tracing exporter, `torch.onnx.export(dynamo=False)`",
    "dynamo": "`torch.onnx.export(dynamo=True)` with ranges in `dynamic_shapes`",
    "dynamo-axes": "`torch.onnx.export(dynamo=True)` with names in `dynamic_axes`",
    "transformers": "transformers' own `OnnxExporter`",
    "file": "a graph that was exported beforehand",
}
# Those at which the atlas runs dynamo and TorchScript, so that most cases have a result there.
_USUAL_OPSETS = (18, 17)
_FIRST_WITH_DYNAMO_AS_DEFAULT = "2.9"


@dataclass(frozen=True)
class Column:
    """One torch, exporter and runtime, with a target for each opset."""

    torch: str
    exporter: str
    deployment: Deployment
    targets: tuple[Target, ...]

    def statuses(self, case: CaseSummary) -> dict[str, list[Target]]:
        """The distinct statuses over the opsets, in their order."""
        groups: dict[str, list[Target]] = collections.defaultdict(list)
        for target in self.targets:
            groups[case.status(target)].append(target)
        return groups


def meanings(cases: Iterable[CaseSummary]) -> dict[str, str]:
    """The statuses that a table of these cases may show."""
    return {**MEANINGS, **ATLAS_MEANINGS} if any(case.is_generated for case in cases) else MEANINGS


def apart(cases: Sequence[CaseSummary]) -> tuple[list[CaseSummary], list[CaseSummary]]:
    """The registry's cases, and the atlas's, which are many and run on fewer targets."""
    return [case for case in cases if not case.is_generated], [case for case in cases if case.is_generated]


def results_of(cases: Iterable[CaseSummary]) -> list[Result]:
    return [result for case in cases for result in case.results]


def columns_of(results: Iterable[Result]) -> list[Column]:
    """The columns that have results: the default runtime's first, then by runtime, exporter and torch."""
    targets = sorted({r.target for r in results}, key=lambda target: (target.order()[2:5], target.order()))
    groups: dict[tuple[str, str, Deployment], list[Target]] = collections.defaultdict(list)
    for target in targets:
        groups[target.torch, target.exporter or "file", target.deployment].append(target)
    return [Column(*key, tuple(own)) for key, own in groups.items()]


def sections(columns: Sequence[Column]) -> dict[str, list[Column]]:
    parts = {
        f"By torch version, on {DEFAULT_DEPLOYMENT}": [
            column for column in columns if column.deployment == DEFAULT_DEPLOYMENT
        ],
        "On other runtimes": [
            c for c in columns if c.deployment != DEFAULT_DEPLOYMENT and not c.deployment.after
        ],
        "After a tool": [column for column in columns if column.deployment.after],
    }
    return {title: own for title, own in parts.items() if own}


def by_export(targets: Iterable[Target]) -> tuple[list[str], dict[str, list[Target]]]:
    """The torch versions of the main runtime, and for each exporter and opset a target under each version."""
    main = sorted(
        (t for t in targets if t.deployment == DEFAULT_DEPLOYMENT), key=lambda target: target.order()[3:]
    )
    torches = torches_of(main)
    return torches, {target.export: [target._replace(torch=torch) for torch in torches] for target in main}


def on_other_runtimes(targets: Iterable[Target]) -> list[Target]:
    return sorted(
        (t for t in targets if t.deployment != DEFAULT_DEPLOYMENT), key=lambda t: (t.order()[2], t.order())
    )


def by_runtime(targets: Iterable[Target]) -> tuple[list[str], list[list[Target]]]:
    """The exporters on the other runtimes, and lines of a target under each, which may be one that never ran."""
    others = on_other_runtimes(targets)
    exporters = list(dict.fromkeys(target.exporter for target in sorted(others, key=lambda t: t.order()[3:])))
    lines: list[dict[str | None, Target]] = []
    for target in others:
        first = next(iter(lines[-1].values())) if lines else None
        if (
            not first
            or (first.torch, first.deployment) != (target.torch, target.deployment)
            or target.exporter in lines[-1]
        ):
            lines.append({})
        lines[-1][target.exporter] = target
    return [name or "file" for name in exporters], [
        [
            line.get(name) or next(iter(line.values()))._replace(exporter=name, opset=None)
            for name in exporters
        ]
        for line in lines
    ]


def never_ran(results: Sequence[Result]) -> dict[Deployment, str]:
    """Runtimes with no verdict at all, and the commonest reason."""
    ran = {result.target.deployment for result in results if result.status != "skip"}
    reasons = collections.Counter(
        (r.target.deployment, r.message or "") for r in results if r.target.deployment not in ran
    )
    return dict(sorted(reasons, key=lambda pair: (pair[0], reasons[pair], pair[1])))


def totals(cases: Iterable[CaseSummary], columns: Iterable[Column]) -> collections.Counter[str]:
    """The originals' cells by status."""
    targets = [target for column in columns for target in column.targets]
    return collections.Counter(case.status(target) for case in cases for target in targets)


def runtime_versions(results: Iterable[Result]) -> dict[Deployment, str]:
    versions: dict[Deployment, set[str]] = collections.defaultdict(set)
    for result in results:
        if result.status != "skip" and "runtime" in result.versions:
            ran = filter(None, map(result.versions.get, ("after", "runtime")))
            versions[result.target.deployment].add(", ".join(dict.fromkeys(ran)))
    return {runtime: ", ".join(sorted(own)) for runtime, own in versions.items()}


def default_exporter(torch: str) -> str:
    return "dynamo" if at_least(torch, _FIRST_WITH_DYNAMO_AS_DEFAULT) else "torchscript"


def about_runtime(deployment: Deployment) -> str:
    tools, (kind, version) = deployment.after, split_runtime(deployment.runtime)
    about = RUNTIMES[kind].about if kind in RUNTIMES else kind
    after = " and then ".join(TOOLS[tool].about if tool in TOOLS else tool for tool in tools)
    return about + (f", in release {version}" if version else "") + (f", after {after}" if tools else "")


def opset_preference(targets: Collection[Target]) -> list[int]:
    """The opsets in the order in which a default is picked: those of the atlas, and then the highest."""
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
