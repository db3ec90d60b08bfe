"""The columns of the case-by-target table. A column gathers the opsets of one torch, exporter and runtime."""

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from everyshape.report.story import Story
from everyshape.results.result import Result, Target

MAIN_RUNTIME = "ort-cpu"
# Worst first.
WORDS = {"mismatch": "mismatch", "fail": "fail", "invalid": "invalid", "pass": "pass", "skip": "not run"}
MARKS = {"mismatch": "≠", "fail": "✗", "invalid": "?", "pass": "✓", "skip": "·"}
MEANINGS = {
    "pass": "every shape tried agrees with eager torch",
    "mismatch": "it runs, and the answer is wrong",
    "fail": "an error at export, load or run time",
    "invalid": "the case itself is at fault",
    "skip": "no result here",
}


@dataclass(frozen=True)
class Column:
    torch: str
    exporter: str
    runtime: str
    targets: tuple[Target, ...]

    def statuses(self, story: Story) -> list[str]:
        """The distinct statuses over the opsets, in their order."""
        return list(dict.fromkeys(map(story.status, self.targets)))


def columns_of(results: Iterable[Result]) -> list[Column]:
    """ort-cpu first, then by runtime, exporter and torch."""
    targets = sorted({r.target for r in results}, key=lambda target: (target.order()[2:5], target.order()))
    groups: dict[tuple[str, str, str], list[Target]] = collections.defaultdict(list)
    for target in targets:
        groups[target.torch, target.exporter or "file", target.runtime].append(target)
    return [Column(*key, tuple(own)) for key, own in groups.items()]


def sections(columns: Sequence[Column]) -> dict[str, list[Column]]:
    parts = {
        f"By torch version, on {MAIN_RUNTIME}": [
            column for column in columns if column.runtime == MAIN_RUNTIME
        ],
        "On other runtimes": [column for column in columns if column.runtime != MAIN_RUNTIME],
    }
    return {title: own for title, own in parts.items() if own}


def totals(told: Iterable[Story], columns: Iterable[Column]) -> collections.Counter[str]:
    """The originals' cells by status."""
    targets = [target for column in columns for target in column.targets]
    return collections.Counter(story.status(target) for story in told for target in targets)


def runtime_versions(results: Iterable[Result]) -> dict[str, str]:
    versions: dict[str, set[str]] = collections.defaultdict(set)
    for result in results:
        if result.status != "skip" and "runtime" in result.versions:
            versions[result.runtime].add(result.versions["runtime"])
    return {runtime: ", ".join(sorted(own)) for runtime, own in versions.items()}
