"""A result as the answer to "is it safe?": safe, safe except when, or broken, with the fix."""

import ast
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from everyshape.report.terminal import all_but_the_example
from everyshape.results.result import Result, Target
from everyshape.spec.domain import format_sizes
from everyshape.spec.names import SOME_VALUES
from everyshape.table.case_summary import NO_WORKAROUND, CaseSummary
from everyshape.table.phrases import count

SAFE, EXCEPT, BROKEN, NOT_RUN, NO_VERDICT = "Safe", "Safe except", "Broken", "Not run", "No verdict"
INCONCLUSIVE, RIGHT_SHAPES = "Inconclusive", "Right shapes"
_REPAIRED = "`everyshape fix` repairs it."
_STAGES = {
    "export": "the export fails",
    "tool": "the tool refuses the graph",
    "load": "the runtime does not load the graph",
    "run": "it raises an error at run time",
}


class SafetyAnswer(NamedTuple):
    """A `level` such as "Safe", and the `rest` of its sentence. Backticks mark code.

    `workaround` names the variant that the `fix` speaks of, and `finding` counts from 1 in the case's findings.
    """

    status: str
    level: str
    rest: str
    fix: str = ""
    workaround: str = ""
    finding: int = 0

    def __str__(self) -> str:
        return f"{self.level}{self.rest}"


def answers_of(case: CaseSummary) -> dict[SafetyAnswer, list[Target]]:
    answers: dict[SafetyAnswer, list[Target]] = {}
    for target in case.original:
        answers.setdefault(answer_to(case, target), []).append(target)
    return answers


def answer_to(case: CaseSummary, target: Target) -> SafetyAnswer:
    result, status = case.original.get(target), case.status(target)
    if result is None or status == "skip":
        return SafetyAnswer("skip", NOT_RUN, f": {result.message}" if result and result.message else ".")
    if status == "shapes":
        return SafetyAnswer(
            status, RIGHT_SHAPES, ". This runtime gives no values, so they may still be wrong."
        )
    if status == "pass":
        return SafetyAnswer(status, SAFE, _extent_of_a_pass(result, len(case.calls)))
    number = case.finding_number(result)
    if status == "invalid" or result.transient:
        return SafetyAnswer(status, NO_VERDICT, f": {result.message}", finding=number)
    if status == "inconclusive":
        return SafetyAnswer(status, INCONCLUSIVE, f": {result.message}", finding=number)
    variant, advice = case.remedies(result)[0]
    fix = advice or ""
    if variant:
        fix = case.variants[variant].advice or f"Use the workaround `{variant}`."
    if result.repair and result.repair["status"] == "repaired":
        fix = f"{fix.removeprefix(NO_WORKAROUND)} {_REPAIRED}".strip()
    return SafetyAnswer(status, *_level(result, case.calls), fix, variant or "", number)


def answer_of(result: Result) -> SafetyAnswer:
    """The answer of a result that has no case beside it, as one of the zoo's."""
    if result.status == "pass":
        return SafetyAnswer(result.status, SAFE, _extent_of_a_pass(result, 0))
    if not result.is_finding or result.transient:
        level = {"skip": NOT_RUN, "inconclusive": INCONCLUSIVE}.get(result.status, NO_VERDICT)
        return SafetyAnswer(result.status, level, f": {result.message}")
    is_repaired = result.repair and result.repair["status"] == "repaired"
    return SafetyAnswer(result.status, *_level(result, ()), _REPAIRED if is_repaired else "")


def _extent_of_a_pass(result: Result, calls: int) -> str:
    """An operator is safe only in the calls that were tried, and a model as far as it was compared."""
    arguments = f" with the arguments of the {count(calls, 'call')} listed for it" if calls else ""
    extent = "in range" if (result.shapes or {}).get("exhaustive") else "tried"
    caveat = ", though not at extreme values" if result.caveats else ""
    return f"{arguments}: it agrees with eager torch at every shape {extent}{caveat}."


def _level(result: Result, labels: Sequence[str]) -> tuple[str, str]:
    """`labels` are an operator's calls. A model has parts instead, and needs every one of them."""
    symptom, (is_usual, when) = _symptom(result), _when(result)
    what, calls = f"{symptom} {when}".strip(), result.calls
    if calls and labels and (passed := calls.get("passed")):
        share = f"{calls['tried'] - passed} of {count(calls['tried'], 'call')}"
        failing = {calls["shown"], *(other["call"] for other in calls.get("others", ()))}
        if len(failing) + passed == len(labels) and (trait := _common_to(failing, labels)):
            return EXCEPT, f" with {trait} ({share}): {what}."
        level = EXCEPT if 2 * passed >= calls["tried"] else BROKEN
        return level, f" in {share}, such as `{calls['shown']}`: {what}."
    if calls and "shown" in calls and (result.counterexample is not None or not labels):
        place = f"`{calls['shown']}`" if labels else f"its {calls['shown']}"
        what, symptom = (f"{each}, in {place}" for each in (what, symptom))
    return (BROKEN, f": {what}.") if is_usual else (EXCEPT, f" {when}: {symptom}.")


def _common_to(failing: Collection[str], labels: Sequence[str]) -> str | None:
    """What every failing call has, and no passing one does."""
    first, *others = (_traits(label) for label in labels if label in failing)
    passing = {trait for label in labels if label not in failing for trait in _traits(label)}
    return next((t for t in first if t not in passing and all(t in other for other in others)), None)


def _traits(label: str) -> list[str]:
    """The keyword arguments of a call, and the ranks and dtypes of its inputs."""
    call, _, inputs = label.rpartition(" on ")
    tensors = re.findall(r"(\w+): (\w+)\[([^\]]*)\]", inputs)
    keywords = [node for node in ast.walk(ast.parse(call or "None")) if isinstance(node, ast.keyword)]
    return [
        *(f"a {len(axes.split(',')) if axes else 0}-D `{name}`" for name, _, axes in tensors),
        *(f"`{ast.unparse(keyword)}`" for keyword in keywords),
        *(f"the argument `{keyword.arg}`" for keyword in keywords),
        *(f"`{name}` of {dtype}" for name, dtype, _ in tensors),
    ]


def _symptom(result: Result) -> str:
    if result.unsupported:
        return f"the exporter has no translation of `{result.unsupported}`"
    if result.status == "mismatch":
        return _wrong_or_raising(result)
    if result.is_too_new:
        return "this runtime is older than the file's format"
    return "the process crashes" if result.is_crash else _STAGES[result.stage or "run"]


def _wrong_or_raising(result: Result) -> str:
    """One wrong answer makes a mismatch, however many shapes raise."""
    picture = "".join(result.region["rows"]) if result.region else ""
    if "!" not in picture and all(other["status"] != "fail" for other in result.other_failures):
        return "it is silently wrong"
    marks = _failures_at_usual_sizes(result) or picture
    if marks.count("!") > marks.count("x"):
        return "it mostly raises an error, and is otherwise silently wrong"
    return "it is silently wrong or raises an error"


def _failures_at_usual_sizes(result: Result) -> str:
    """The picture's failing marks from half of the export's sizes on.

    It is drawn around the smallest failure, so much of it may be sizes that nobody serves.
    """
    if not (region := result.region):
        return ""
    example = result.example or {}
    least_x, least_y = (example.get(dim or "", 0) / 2 for dim in (region["x"], region["y"]))
    return "".join(
        mark
        for y, row in zip(region["ys"] or [0], region["rows"], strict=True)
        for x, mark in zip(region["xs"], row, strict=True)
        if mark in "!x" and x >= least_x and y >= least_y
    )


def _when(result: Result) -> tuple[bool, str]:
    """Whether the fault shows on most inputs, and the words for when it shows."""
    shapes = result.shapes or {}
    if result.counterexample is None:
        return True, ""
    values = _values(result)
    if shapes.get("failed") and shapes.get("failed") == shapes.get("run"):
        return (False, values) if values else (True, "at every shape tried")
    if others := all_but_the_example(result):
        return not values, f"{values}, at {others}" if values else f"at {others}"
    if result.condition:
        return False, f"when `{result.condition}`" + (f", {values}" if values else "")
    if values:
        return False, values
    is_usual = 2 * shapes.get("failed", 0) > shapes.get("run", 0)
    smallest = format_sizes(result.nearest_failure or result.counterexample)
    return is_usual, f"at {'most' if is_usual else 'some'} of the shapes tried, such as `{smallest}`"


def _values(result: Result) -> str:
    """What the fault needs of the inputs' contents, if anything."""
    for name, rows in (result.replay or {}).get("masks", {}).items():
        if set(rows) - {"full"}:
            return f"when a row of `{name}` is {'empty' if 'empty' in rows else 'padded'}"
    if result.values == SOME_VALUES:
        return "for some values"
    return f"when `{result.values}`" if result.values else ""
