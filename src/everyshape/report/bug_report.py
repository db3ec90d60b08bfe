"""What a reproducer's folder has for people: a bug report to paste upstream, and the picture."""

import platform
from collections.abc import Mapping

from everyshape.report import markup
from everyshape.report.picture import region_svg, region_text
from everyshape.report.terminal import detail
from everyshape.results.result import Result

_TRACKERS = {
    "capture": "PyTorch",
    "translation": "PyTorch's ONNX exporter",
    "graph-optimizer": "the exporter's optimiser (onnxscript, for dynamo)",
}


def describe_finding(result: Result, script: str, holds: Mapping[str, str]) -> dict[str, str]:
    owner = _owner(result)
    what = "Wrong result" if result.status == "mismatch" else f"Error at {result.stage}"
    reference = markup.text(result.reference or "eager torch")
    versions = {**result.versions, "system": f"{platform.system()} {platform.machine()}"}
    listed = {**holds, "report.md": "this report", **({"region.svg": "its picture"} if result.region else {})}
    parts = [
        f"# {what} with dynamic shapes: {markup.text(f'{result.target.export} on {result.target.deployment}')}",
        f"The graph of {markup.code(result.case)} does not agree with {reference} on these inputs."
        + (f" The experiments point at {markup.text(owner)}." if owner else ""),
        markup.block(detail(result), "text"),
        *([markup.block(region_text(result.region), "text")] if result.region else []),
        "## Versions",
        markup.table(["", "version"], [[markup.text(name), markup.text(v)] for name, v in versions.items()]),
        "## What the folder holds",
        markup.table(
            ["file", "contents"], [[markup.code(name), markup.text(v)] for name, v in listed.items()]
        ),
        "## To reproduce",
        "Run this beside the `.npz` files of the same folder. It exits with 1 while the fault exists.",
        markup.block(script.rstrip(), "python"),
    ]
    picture = {"region.svg": region_svg(result.region)} if result.region else {}
    return {"report.md": "\n\n".join(parts) + "\n", **picture}


def _owner(result: Result) -> str | None:
    """The project to report the fault to, where the diagnosis names one."""
    if not result.blame:
        return None
    if step := result.blame.get("step"):
        return step
    if result.blame["layer"] in ("runtime", "runtime-optimizer"):
        return result.runtime
    return _TRACKERS.get(result.blame["layer"])
