"""Short descriptions of sets of targets, shared by the pages, the site and `explain`."""

import collections
import itertools
from collections.abc import Collection, Iterable, Sequence

from everyshape.results.result import Target


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Iterable[str], last: str = "and") -> str:
    *most, final = words
    return f"{', '.join(most)} {last} {final}" if most else final


def torches_of(targets: Iterable[Target]) -> list[str]:
    return list(dict.fromkeys(target.torch for target in sorted(targets, key=Target.order)))


def describe_targets(chosen: Collection[Target], tried: Collection[Target]) -> list[str]:
    """Phrases like "torchscript, torch 1.12.1 to 2.16.0, on openvino".

    `tried` holds every target with a verdict. A range covers the versions tried between its ends, and
    an exporter with no opset stands for each opset that was tried.
    """
    runtimes: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    in_order = sorted(chosen, key=lambda target: (target.order()[2:5], target.order()))
    for (runtime, exporter), group in itertools.groupby(in_order, lambda t: (t.deployment, t.exporter)):
        own = list(group)
        line = [
            target for target in {*tried, *own} if (target.deployment, target.exporter) == (runtime, exporter)
        ]
        for export, torches in _by_export(own, line).items():
            runtimes[export, _ranges(torches, torches_of(line))].append(str(runtime))
    return [f"{export}, torch {torches}, on {listed(names)}" for (export, torches), names in runtimes.items()]


def describe_exports(targets: Iterable[Target]) -> list[str]:
    """Phrases like "torchscript@11/13"."""
    opsets: dict[str, set[int | None]] = collections.defaultdict(set)
    for target in sorted(targets, key=lambda target: target.order()[3:]):
        opsets[target.exporter or "file"].add(target.opset)
    return [
        f"{name}@{'/'.join(map(str, sorted(filter(None, own))))}".rstrip("@") for name, own in opsets.items()
    ]


def _by_export(own: Sequence[Target], line: Sequence[Target]) -> dict[str, list[str]]:
    """The torch versions of one exporter and runtime, by the opsets that are meant on them."""
    whole = [torch for torch in torches_of(own) if all(t in own for t in line if t.torch == torch)]
    exports: dict[str, list[str]] = collections.defaultdict(list)
    if whole:
        names = {target.export for target in own if target.torch in whole}
        exports[names.pop() if len(names) == 1 else own[0].exporter or "file"] = list(whole)
    for torch in torches_of(target for target in own if target.torch not in whole):
        exports[describe_exports(target for target in own if target.torch == torch)[0]].append(torch)
    return exports


def _ranges(torches: Collection[str], tried: Sequence[str]) -> str:
    parts = []
    for wanted, group in itertools.groupby(tried, lambda torch: torch in torches):
        run = list(group) if wanted else []
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return listed(parts)
