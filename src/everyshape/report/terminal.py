"""Plain text for a terminal: the case-by-target table, and one finding in full."""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence

from everyshape.results.result import EAGER, Caveat, Reach, Result, Shapes, Target
from everyshape.spec.case import ORIGINAL
from everyshape.spec.domain import format_sizes
from everyshape.wording import some_of

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_WORDS = {
    "pass": "pass",
    "fail": "FAIL",
    "mismatch": "MISMATCH",
    "inconclusive": "INCONCLUSIVE",
    "skip": "not run",
    "invalid": "INVALID",
}
_UNSUPPORTED = "unsupported"
DIAGNOSIS_OUT_OF_TIME = "the diagnosis ran out of time, and may say more with a higher --diagnose-time"
# A wider table wraps in a terminal, and a longer list of names hides the verdict.
_MOST_COLUMNS, _MOST_BOUND = 8, 6
_LABEL_WIDTH = 13
# tabulate strips the spaces at the start of a cell, so this stands in for them.
_KEPT_SPACE = "\N{OPEN BOX}"
_LAYERS = {
    "capture": "when torch captured the model, before any ONNX",
    "translation": "when the graph was translated to ONNX",
    "graph-optimizer": "by the exporter's optimiser",
    "runtime-optimizer": "by the runtime's graph optimiser",
    "runtime": "when the graph was loaded or run",
    "file": "in this file, which is not what exporting this model gives",
    "names": "by the names that the graph was given",
    "later-step": "after the export, by a later step of the script",
    "unknown": "somewhere that the experiments did not decide",
}


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a message cannot send commands to the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def table(results: Sequence[Result]) -> str:
    """One row per variant and one column per target, in as many tables as that takes."""
    targets = sorted({result.target for result in results}, key=Target.order)
    blocks = []
    for torch in dict.fromkeys(target.torch for target in targets):
        own = [target for target in targets if target.torch == torch]
        blocks += [_block(results, own[i : i + _MOST_COLUMNS]) for i in range(0, len(own), _MOST_COLUMNS)]
    return printable("\n\n".join(blocks))


def totals(results: Sequence[Result]) -> str:
    counts = collections.Counter(_UNSUPPORTED if r.lacks_its_operator else _WORDS[r.status] for r in results)
    parts = [f"{counts[word]} {word.lower()}" for word in [*_WORDS.values(), _UNSUPPORTED] if counts[word]]
    cached = sum(result.cached for result in results)
    source = f"; {cached} from the cache" if cached else ""
    return f"{len(results)} cells: {', '.join(parts)}{source}" if results else "no cells"


def skip_reasons(results: Sequence[Result]) -> list[str]:
    reasons = collections.Counter((r.target.deployment, r.message) for r in results if r.status == "skip")
    return [
        printable(f"not run on {runtime} ({count}): {reason}") for (runtime, reason), count in reasons.items()
    ]


def detail(result: Result) -> str:
    """The verdict on one cell, with a labelled line for each fact."""
    stage = f" at {result.stage}" if result.stage else ""
    ran = [
        each
        for part in ("after", "runtime", "gpu")
        for each in result.versions.get(part, "").split(", ")
        if each
    ]
    version = f" ({', '.join(dict.fromkeys(ran))})" if ran else ""
    verdict = _UNSUPPORTED.upper() if result.lacks_its_operator else f"{_WORDS[result.status].upper()}{stage}"
    if result.unfinished:
        verdict = "UNFINISHED" if result.status == "inconclusive" else f"{verdict} (unfinished)"
    return labelled(f"{verdict}  {result.target}{version}", _facts(result))


def all_but_the_example(result: Result) -> str | None:
    """The words for a condition such as `t != 6`, where 6 is the size that the graph was exported with."""
    terms = [re.fullmatch(r"(\w+) != (\d+)", term) for term in (result.condition or "").split(" or ")]
    sizes = {term[1]: int(term[2]) for term in terms if term}
    if len(sizes) < len(terms) or not sizes.items() <= (result.example or {}).items():
        return None
    return f"every size but the exported one, `{format_sizes(sizes)}`"


def labelled(heading: str, facts: Iterable[tuple[str, str]]) -> str:
    lines = [
        f"  {label:<{_LABEL_WIDTH}}{text}".replace("\n", "\n  " + " " * _LABEL_WIDTH) for label, text in facts
    ]
    return printable("\n".join([heading, *lines]))


def _block(results: Sequence[Result], targets: Sequence[Target]) -> str:
    from tabulate import tabulate  # Slow to import, and `everyshape list` has no use for it.

    rows: dict[tuple[str, str], dict[Target, str]] = collections.defaultdict(dict)
    for result in sorted(results, key=lambda result: result.key.order()):
        if result.target in targets:
            words = f"{_WORDS[result.status]} {result.stage or ''}".strip()
            rows[result.case, result.variant][result.target] = (
                _UNSUPPORTED if result.lacks_its_operator else words
            )

    def label(case: str, variant: str) -> str:
        if variant == ORIGINAL:
            return case
        return f"{_KEPT_SPACE * 2}+ {variant}" if (case, ORIGINAL) in rows else f"{case} + {variant}"

    headers = [f"torch {targets[0].torch}", *(f"{target.export}\n{target.deployment}" for target in targets)]
    body = [[label(*row), *(cells.get(target, "") for target in targets)] for row, cells in rows.items()]
    return tabulate(body, headers, disable_numparse=True).replace(_KEPT_SPACE, " ")


def _facts(result: Result) -> Iterator[tuple[str, str]]:
    calls = result.calls
    if calls and "shown" in calls:
        yield "call", calls["shown"]
    if result.only_up_to:
        sizes = " or ".join(f"{dim} <= {size}" for dim, size in result.only_up_to.items())
        yield "only at", f"sizes far below the example's: every shape that failed has {sizes}"
    yield from _counterexample(result)
    if result.message:
        yield "why" if result.status in ("skip", "inconclusive") else "what", result.message
    yield from _failing_shapes(result)
    yield from _reach(result)
    yield from _comparison(result)
    yield from _blame(result)
    for other in result.other_failures:
        count = f" ({other['shapes']} shapes)" if other.get("shapes", 1) > 1 else ""
        sizes = format_sizes(other["counterexample"])
        yield "also", f"{other['status']} at {sizes}{count}: {other['message']}"
    if calls and calls["tried"] > 1 and "passed" in calls:
        yield "calls", f"{calls['passed']} of {calls['tried']} pass"
        yield from (("also", f"{each['verdict']}: {each['call']}") for each in calls.get("others", ()))
    if result.provider_share is not None:
        yield "provider", f"ran {result.provider_share:.0%} of the nodes"
    yield from (("note", note) for note in result.notes)
    if result.diagnosis_out_of_time:
        yield "note", DIAGNOSIS_OUT_OF_TIME
    if result.cached:
        yield "cached", "from an earlier run; --no-cache runs it again"
    if result.reproducer:
        yield "reproducer", result.reproducer


def _counterexample(result: Result) -> Iterator[tuple[str, str]]:
    if result.counterexample is None:
        return
    masks = (result.replay or {}).get("masks", {})
    rows = "".join(f", with {name} rows {' '.join(pattern)}" for name, pattern in masks.items())
    yield "fails at", format_sizes(result.counterexample) + rows
    if result.nearest_failure:
        yield "and at", format_sizes(result.nearest_failure)
    if result.values:
        yield "with", result.values
    if result.simplest_values:
        yield "simplest", result.simplest_values
    if not result.is_finding:
        return
    if result.nearest_pass is None:
        yield "passes at", "no shape that was tried"
    elif result.nearest_pass == result.counterexample:
        yield "passes at", f"{format_sizes(result.nearest_pass)} with other values"
    else:
        yield "passes at", format_sizes(result.nearest_pass)


def _failing_shapes(result: Result) -> Iterator[tuple[str, str]]:
    if result.shapes:
        yield "shapes", shapes_text(result.shapes, result.reference or EAGER, not result.coverage)
        if result.shapes.get("failed") == result.shapes.get("run"):
            return
    if result.condition:
        gloss = " (every size but the exported one)" if all_but_the_example(result) else ""
        yield "whenever", result.condition + gloss
    elif others := [sizes for sizes in result.failing_sizes if sizes != result.counterexample]:
        more = (result.shapes or {}).get("failed", 0) - len(others) - 1
        yield "also at", "; ".join(map(format_sizes, others)) + (f"; and {more} more" if more > 0 else "")


def _reach(result: Result) -> Iterator[tuple[str, str]]:
    if ceilings := [_amount(dim, each["ceiling"]) for dim, each in result.reach.items() if "ceiling" in each]:
        yield "ceiling", f"right up to {' and '.join(ceilings)}"
    if result.is_finding or not any(each["run"] for each in result.reach.values()):
        return
    width = max(map(len, result.reach))
    yield "reach", "\n".join(f"{dim:<{width}}  {_reach_text(each)}" for dim, each in result.reach.items())
    if result.largest:
        yield "together", format_sizes(result.largest)


def _amount(dim: str, size: int) -> str:
    """Such as `40,000 frames`, or where the name is no plural `batch=15`."""
    return f"{size:,} {dim}" if dim.endswith("s") and len(dim) > 1 else f"{dim}={size}"


def _reach_text(reach: Reach) -> str:
    run, traced, end, edges = reach["run"] or 0, reach["traced"] or 0, reach.get("end"), reach.get("edges")
    text = f"compared up to {run:,}"
    if edges:
        text += f", and where the path changes at {some_of([f'{size:,}' for size in edges])}"
    if traced > run:
        text += f"; {'no other' if edges else 'same'} path up to {traced:,}"
    if end is None:
        return text
    return (
        f"{text}, {reach['why']}"
        if end == max(run, traced)
        else f"{text}; it ends at {end:,}, {reach['why']}"
    )


def _comparison(result: Result) -> Iterator[tuple[str, str]]:
    if near := result.precision:
        top1 = "" if near["top1"] is None else f"; top-1 agrees in {near['top1']:.1%}"
        worst = f"worst relative error {near['error']:.2g}, at {format_sizes(near['at'])}"
        floats = f"{worst}; lowest cosine {near['cosine']:.5f}" if near["error"] or not top1 else ""
        yield "precision", f"{near['kind']}: {(floats + top1).removeprefix('; ')}"
        if change := near.get("batch_mates"):
            yield "batch", f"a row moves by up to {change:.2g} of its size with the other rows of its batch"
    if result.binding:
        pairs = [f"{theirs} is {ours}" for theirs, ours in result.binding.items()]
        if len(pairs) > _MOST_BOUND:
            pairs[_MOST_BOUND:] = [f"and {len(pairs) - _MOST_BOUND} more (see --json)"]
        yield "names", ", ".join(pairs)
    if result.coverage:
        yield "values", ", ".join(result.coverage["values"])
        yield from (("uncompared", text) for text in result.coverage["uncompared"])
    yield from (("caveat", caveat_text(caveat)) for caveat in result.caveats)


def _blame(result: Result) -> Iterator[tuple[str, str]]:
    if not (blame := result.blame):
        return
    if step := blame.get("step"):
        where = f"by {step}"
    elif blame["layer"] == "file" and not result.has_torch_model:
        where = "in this file"
    else:
        where = _LAYERS[blame["layer"]]
    yield "introduced", f"{where} ({blame['layer']})"
    place = [
        f"node {blame['node']}" if blame["node"] else "",
        f"module {blame['module']}" if blame["module"] else "",
        f"{blame['file']}:{blame['line']}" if blame["file"] else "",
    ]
    if any(place):
        yield "first wrong", ", ".join(filter(None, place))


def caveat_text(caveat: Caveat) -> str:
    return f"with {caveat['values']} at {format_sizes(caveat['counterexample'])}: {caveat['message']}"


def shapes_text(shapes: Shapes, reference: str = EAGER, with_ties: bool = False) -> str:
    run, failed = shapes.get("run", 0), shapes.get("failed", 0)
    parts = [f"{failed} of {run} fail" if failed else f"{run} agree with {reference}"]
    parts[0] += " (every shape in range)" if shapes.get("exhaustive") else " (a sample)"
    if shapes.get("rejected"):
        parts.append(f"{reference} rejects {shapes['rejected']} more")
    if shapes.get("untried"):
        parts.append(f"{shapes['untried']} more could not be compared")
    if shapes.get("ties") and with_ties:
        parts.append(f"{shapes['ties']} elements took another valid choice in a tie")
    return "; ".join(parts)
