"""A result as the answer to "is it safe?": safe, safe except when, or broken, with the fix."""

from typing import NamedTuple

from everyshape.report.terminal import all_but_the_example
from everyshape.results.result import Result, Target
from everyshape.spec.domain import format_sizes
from everyshape.spec.names import SOME_VALUES
from everyshape.table.case_summary import NO_WORKAROUND, CaseSummary
from everyshape.table.phrases import count

SAFE, EXCEPT, BROKEN, NOT_RUN, NO_VERDICT = "Safe", "Safe except", "Broken", "Not run", "No verdict"
INCONCLUSIVE = "Inconclusive"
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
    if status == "pass":
        extent = "in range" if (result.shapes or {}).get("exhaustive") else "tried"
        rest = f"{_with_its_arguments(result)}: it agrees with eager torch at every shape {extent}"
        return SafetyAnswer(
            status, SAFE, rest + (", though not at extreme values." if result.caveats else ".")
        )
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
        fix = f"{fix.removeprefix(NO_WORKAROUND)} `everyshape fix` repairs it.".strip()
    return SafetyAnswer(status, *_level(result), fix, variant or "", number)


def _with_its_arguments(result: Result) -> str:
    """An operator is safe only in the calls that were tried."""
    if not result.calls:
        return ""
    return f" with the arguments of the {count(result.calls['tried'], 'call')} listed for it"


def _level(result: Result) -> tuple[str, str]:
    symptom, (is_usual, when) = _symptom(result), _when(result)
    what = f"{symptom} {when}".strip()
    if (calls := result.calls) and (passed := calls.get("passed")):
        share = f"{calls['tried'] - passed} of {count(calls['tried'], 'call')}"
        level = EXCEPT if 2 * passed >= calls["tried"] else BROKEN
        return level, f" in {share}, such as `{calls['shown']}`: {what}."
    if calls and "shown" in calls and result.counterexample is not None:
        what, symptom = (f"{each}, in `{calls['shown']}`" for each in (what, symptom))
    return (BROKEN, f": {what}.") if is_usual else (EXCEPT, f" {when}: {symptom}.")


def _symptom(result: Result) -> str:
    if result.unsupported:
        return f"the exporter has no translation of `{result.unsupported}`"
    if result.status == "mismatch":
        return "it is silently wrong"
    if result.is_too_new:
        return "this runtime is older than the file's format"
    return "the process crashes" if result.is_crash else _STAGES[result.stage or "run"]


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
    smallest = format_sizes(result.counterexample)
    return is_usual, f"at {'most' if is_usual else 'some'} of the shapes tried, such as `{smallest}`"


def _values(result: Result) -> str:
    """What the fault needs of the inputs' contents, if anything."""
    for name, rows in (result.replay or {}).get("masks", {}).items():
        if set(rows) - {"full"}:
            return f"when a row of `{name}` is {'empty' if 'empty' in rows else 'padded'}"
    if result.values == SOME_VALUES:
        return "for some values"
    return f"when `{result.values}`" if result.values else ""
