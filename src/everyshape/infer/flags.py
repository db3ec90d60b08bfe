"""Write a case as the flags that would declare it."""

import re
import shlex
from collections.abc import Iterator, Mapping

from everyshape.spec.case import Case

_FEWEST_GROUPED = 3


def flags_of(case: Case) -> list[str]:
    dims = ",".join(
        f"{name}={low}" + f"..{high}" * (high > low)
        for name, (low, high) in case.signature.domain.ranges.items()
    )
    words = [
        *(("--input", f"{name}={text}") for name, text in _grouped(case.inputs)),
        *([("--dim", dims)] if dims else []),
        *(("--where", rule.text) for rule in case.signature.where),
        *(("--ignore-padding", f"{output}={mask}") for output, mask in case.ignore_padding.items()),
    ]
    return [shlex.join(pair) for pair in words]


def _grouped(inputs: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """One name for all that a container holds, or for paths that differ only in numbers, where the specs are equal."""
    done: set[str] = set()
    for path, text in inputs.items():
        containers = [path[: found.start()] for found in re.finditer(r"[.\[]", path)]
        patterns = [(name, re.escape(name) + r"[.\[].*") for name in containers]
        wildcard = re.sub(r"\d+", "*", path)
        patterns.append((wildcard, ".*".join(map(re.escape, wildcard.split("*")))))
        for name, pattern in patterns if path not in done else ():
            members = [other for other in inputs if re.fullmatch(pattern, other)]
            if len(members) >= (_FEWEST_GROUPED if name == wildcard else 2) and {
                inputs[m] for m in members
            } == {text}:
                done.update(members)
                yield name, text
                break
        if path not in done:
            yield path, text
