"""What `fix` made of a finding, as text."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from everyshape.report.terminal import caveat_text, labelled, printable, shapes_text
from everyshape.results.result import Cost, Narrow, Repair, Result
from everyshape.wording import some_of

_MOST_NAMED = 8
_HEADINGS = {
    "repaired": "REPAIRED  wrote {}",
    "guarded": "GUARDED  wrote {}, which raises at the shapes that could not be repaired",
    "unchanged": "NO FAULT  wrote {}, as it was exported",
    "none": "NOT REPAIRED  {} was not written",
}


def repair_text(repair: Repair, out: Path) -> str:
    text = labelled(_HEADINGS[repair["status"]].format(out), _facts(repair))
    if "lines" in repair:
        lines = textwrap.indent(printable(repair["lines"]), "    ")
        text += f"\n\nThese lines made that graph, and do the same in your own export script:\n\n{lines}"
    return text


def in_short(repair: Repair) -> str:
    """One phrase, for a table."""
    how = "; ".join([*repair["remedies"], *(["its time ran out"] if repair.get("out_of_time") else [])])
    heading = {"none": "Not repaired", "guarded": "Only guarded"}.get(repair["status"], "Repaired")
    return f"{heading} ({how})" if how else heading


def repair_lines(results: Sequence[Result]) -> list[str]:
    repairs = {result.key: result.repair for result in results if result.repair}
    repaired = sum(repair["status"] == "repaired" for repair in repairs.values())
    lines = [printable(f"{key}: {in_short(repair)}") for key, repair in repairs.items()]
    return [*lines, f"{repaired} of {len(repairs)} findings repaired"] if repairs else []


def _facts(repair: Repair) -> Iterator[tuple[str, str]]:
    yield from (("changed", remedy) for remedy in repair["remedies"])
    if narrow := repair.get("narrow"):
        yield from _narrow(narrow)
    if "reason" in repair:
        yield "why", repair["reason"]
    if verified := repair.get("verified"):
        yield "graph", verified["target"]
        yield "verified", f"{shapes_text(verified['shapes'])}, in a fresh search at seed {verified['seed']}"
        yield from (("caveat", caveat_text(caveat)) for caveat in verified["caveats"])
    if cost := repair.get("cost"):
        yield from _costs(cost)


def _narrow(narrow: Narrow) -> Iterator[tuple[str, str]]:
    by_line: dict[str, list[str]] = {}
    for node in narrow["kept"]:
        by_line.setdefault(f"{node['file']}:{node['line']}: " if node["file"] else "", []).append(
            node["name"]
        )
    yield from (("float32", line + some_of(names, _MOST_NAMED)) for line, names in by_line.items())
    shares = {"weights": narrow["weights"], "multiplications": narrow["multiplications"]}
    # Rounded down, so that only all of them reads as 100%.
    texts = [
        f"{math.floor(1000 * share) / 10:g}% of the {what}"
        for what, share in shares.items()
        if share is not None
    ]
    yield from [(narrow["kind"], " and ".join(texts))] if texts else ()


def _costs(cost: Cost) -> Iterator[tuple[str, str]]:
    def beside(now: float, before: float | None) -> str:
        return f", {now / before:.2f} times the faulty graph's" if before else ""

    if cost["seconds"]:
        yield (
            "time",
            f"{cost['seconds'] * 1e3:.3g} ms at the export shape{beside(cost['seconds'], cost['seconds_before'])}",
        )
    if cost["bytes"]:
        yield "size", f"{cost['bytes'] / 1024:,.1f} KiB{beside(cost['bytes'], cost['bytes_before'])}"
