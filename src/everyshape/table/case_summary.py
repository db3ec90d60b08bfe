"""All that the results say about one case, arranged once for the pages, the site and `explain`."""

import ast
import collections
import copy
import functools
import json
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from everyshape.atlas.catalog import FAMILIES, architecture_of, cause_of
from everyshape.atlas.models import ArchitectureSpec
from everyshape.report.repairs import in_short
from everyshape.report.terminal import DIAGNOSIS_OUT_OF_TIME, all_but_the_example
from everyshape.results.result import Result, Target, numbers_in
from everyshape.sources.subject import Subject
from everyshape.spec.case import ORIGINAL, Definition
from everyshape.spec.domain import format_range, format_sizes
from everyshape.spec.parsing import parse_module
from everyshape.spec.runtime_names import DEFAULT_DEPLOYMENT, split_runtime
from everyshape.stacks.catalog import RUNTIMES
from everyshape.table.advice import advise, by_case, history, runtime_history
from everyshape.table.phrases import (
    describe_exports,
    describe_targets,
    listed,
)

NO_WORKAROUND = "No workaround is verified."
_NEEDS_EVERYSHAPE = (
    "It needs everyshape installed beside your torch. Or copy the folder `src/everyshape/workarounds`, which needs "
    "only torch and also runs on Python 3.9, and write `import workarounds`."
)
# The class of an error, the name of a node and the noise change between versions, while the fault stays.
_INCIDENTAL = re.compile(r"^\w+: |Name:'[^']*'|\(allowed: [^)]*\)")


class Suggestion(NamedTuple):
    """A way around a finding: the name of a `variant` that passes, or else a sentence of `advice`."""

    variant: str | None
    advice: str | None
    # Empty where it holds on every target of the finding.
    where: list[str]

    @property
    def sentence(self) -> str:
        text = self.advice or f"{self.variant} passes."
        return f"For {'; '.join(self.where)}: {text}" if self.where else text


class Fact(NamedTuple):
    """One labelled line about a finding."""

    label: str
    text: str
    is_code: bool = False


class Milestone(NamedTuple):
    """A `version` of torch or of a runtime, with its name, that fixed or broke a case, and under which exports."""

    kind: str
    version: str
    exports: str

    def __str__(self) -> str:
        return f"{self.kind} in {self.version}: {self.exports}"


@dataclass(frozen=True)
class Finding:
    """Results that differ only in their target."""

    results: Sequence[Result]
    where: list[str]
    remedies: list[Suggestion]

    @property
    def shown(self) -> Result:
        """The newest torch's, preferably with a picture."""
        return max(self.results, key=lambda result: (bool(result.region), result.target.order()[0]))

    @property
    def facts(self) -> list[Fact]:
        return list(_facts(self.shown))


@dataclass(frozen=True)
class Variant:
    """A workaround, with its code and the targets on which it passes or fails."""

    name: str
    # What to write instead, and what to do besides copying the code.
    advice: str
    usage: str
    code: str
    passes: list[str]
    # A verdict other than a pass, and the targets that have it.
    fails: dict[str, list[str]]


class CaseSummary:
    """The results of one case, grouped into findings. `subject` is None where the case file is not at hand."""

    def __init__(self, case: str, results: Sequence[Result], subject: Subject | None) -> None:
        self.id, self.results, self.subject = case, results, subject
        self.family, self.name = "other", case
        if subject or _is_id(case):
            self.family, _, self.name = case.partition("/")
        self.name = self.name or case
        self.summary = subject.summary if subject else ""
        self.original = {r.target: r for r in results if r.variant == ORIGINAL}
        self._remedies: dict[Target, list[tuple[str | None, str | None]]] = {}

    @functools.cached_property
    def code(self) -> str:
        """The original module, without its workarounds. For an operator, that of a call which goes wrong."""
        if self.subject is None:
            return ""
        shown = [finding.shown.calls.get("shown") for finding in self.findings if finding.shown.calls]
        part = min(self.subject.parts, key=lambda part: [*shown, part.label].index(part.label), default=None)
        subject = part.subject() if part else self.subject
        return _excerpt(subject, [subject.case.module.__name__])

    @property
    def calls(self) -> list[str]:
        """For an operator, each call that is tried, with its inputs."""
        return [part.label for part in self.subject.parts] if self.subject and not self.architecture else []

    @functools.cached_property
    def architecture(self) -> ArchitectureSpec | None:
        return architecture_of(self.id) if self.subject else None

    @property
    def next_steps(self) -> list[str]:
        """The commands that do the same for the reader's own model."""
        spec, target, only = self.architecture, "export.py", ""
        if spec:
            target = "hf:NAME_OR_FOLDER"
            only = " --only encoder" if len(spec.parts) > 1 else ""
        return [f"everyshape check {target}", f"everyshape fix {target}{only} --out fixed.onnx"]

    @property
    def spec(self) -> list[str]:
        """The inputs, the range of each dim and the rules between them."""
        if self.subject is None or len(self.subject.parts) > 1:
            return []
        signature, beyond = self.subject.case.signature, self.subject.inferred.get("beyond", {})
        return [
            *(f"{name}: {tensor.text}" for name, tensor in signature.inputs.items()),
            *(
                f"{name}={format_range(low, beyond.get(name, high))}"
                for name, (low, high) in signature.domain.ranges.items()
            ),
            *(rule.text for rule in signature.where),
        ]

    def status(self, target: Target) -> str:
        """The original's status. A missing result is a skip, and a pass that compared no values is of `shapes`."""
        result = self.original.get(target)
        if result is None:
            return "skip"
        runtime = RUNTIMES.get(split_runtime(target.runtime)[0])
        if result.status == "pass" and runtime and not runtime.gives_values:
            return "shapes"
        return "unsupported" if result.lacks_its_operator else result.status

    def verdict(self, target: Target) -> str:
        status = self.status(target)
        return {"skip": "not run", "unsupported": status, "shapes": "right shapes"}.get(
            status
        ) or self.original[target].verdict

    @property
    def is_generated(self) -> bool:
        return self.subject.is_generated if self.subject else self.family in FAMILIES

    @property
    def statuses(self) -> list[str]:
        return list(map(self.status, self.original))

    @property
    def has_faults(self) -> bool:
        return any(self.status(target) in ("mismatch", "fail", "invalid") for target in self.original)

    @property
    def is_inconclusive(self) -> bool:
        """Whether it is inconclusive on any target."""
        return "inconclusive" in self.statuses

    @property
    def needs_details(self) -> bool:
        """Whether a reader needs more than its marks."""
        return self.has_faults or self.is_inconclusive

    def describe(self, targets: Collection[Target]) -> list[str]:
        return describe_targets(
            targets, [t for t, result in self.original.items() if result.status != "skip"]
        )

    @functools.cached_property
    def findings(self) -> list[Finding]:
        """The original's results that ran and did not pass: the default runtime's first, then the most widespread."""
        groups: dict[str, list[Result]] = collections.defaultdict(list)
        for result in self.original.values():
            if result.status not in ("pass", "skip"):
                blame = result.blame and [result.blame.get(part) for part in ("layer", "step", "node")]
                gist = _INCIDENTAL.sub("", result.message or "")
                same = [result.verdict, gist, result.counterexample, result.condition, blame]
                groups[json.dumps(same, sort_keys=True)].append(result)
        ranked = sorted(groups.values(), key=lambda own: (min(r.target.order()[2] for r in own), -len(own)))
        return list(map(self.finding, ranked))

    def finding_number(self, result: Result) -> int:
        """Its place among the findings, from 1."""
        return self._numbers[result.target]

    @functools.cached_property
    def _numbers(self) -> dict[Target, int]:
        return {r.target: number for number, each in enumerate(self.findings, 1) for r in each.results}

    def finding(self, results: Sequence[Result]) -> Finding:
        helped: dict[tuple[str | None, str | None], list[Target]] = collections.defaultdict(list)
        for result in results:
            for remedy in self.remedies(result):
                helped[remedy].append(result.target)
        remedies = [
            Suggestion(variant, advice, [] if len(targets) == len(results) else self.describe(targets))
            for (variant, advice), targets in helped.items()
        ]
        remedies.sort(key=lambda remedy: (remedy.variant is None, bool(remedy.where)))
        return Finding(results, self.describe([result.target for result in results]), remedies)

    @functools.cached_property
    def variants(self) -> dict[str, Variant]:
        declared = self.subject.variants if self.subject else []
        names = dict.fromkeys([*declared, *(result.variant for result in self.results)])
        return {name: self._variant(name) for name in names if name != ORIGINAL}

    @functools.cached_property
    def milestones(self) -> list[Milestone]:
        """Those of torch, old first, and then those of the runtimes."""
        groups: dict[tuple[str, str, str], list[Target]] = collections.defaultdict(list)
        for kind, target, _ in history(self.results):
            where = "" if target.deployment == DEFAULT_DEPLOYMENT else f" on {target.deployment}"
            groups[kind, f"torch {target.torch}", where].append(target)
        for kind, target, _ in runtime_history(self.results):
            groups[kind, self.original[target].versions["runtime"], ""].append(target)
        return [
            Milestone(kind, version, listed(describe_exports(own)) + where)
            for (kind, version, where), own in groups.items()
        ]

    @property
    def repairs(self) -> dict[str, list[str]]:
        """Each outcome of `everyshape fix` under the finding's own exporter, and where."""
        outcomes: dict[str, list[Target]] = collections.defaultdict(list)
        for target, result in self.original.items():
            if result.repair:
                outcomes[in_short(result.repair)].append(target)
        return {outcome: self.describe(targets) for outcome, targets in outcomes.items()}

    @property
    def skips(self) -> dict[str, list[str]]:
        """Each reason for which the original was not run, and where."""
        reasons: dict[str, list[Target]] = collections.defaultdict(list)
        for target, result in self.original.items():
            if result.status == "skip":
                reasons[result.message or "no reason was recorded"].append(target)
        return {reason: describe_targets(targets, self.original) for reason, targets in reasons.items()}

    def remedies(self, result: Result) -> list[tuple[str | None, str | None]]:
        """The ways around one of the original's findings, the best first: each a variant's name, or else advice."""
        if result.target not in self._remedies:
            self._remedies[result.target] = self._find_remedies(result)
        return self._remedies[result.target]

    def _find_remedies(self, result: Result) -> list[tuple[str | None, str | None]]:
        if not result.is_finding:
            return []
        if result.is_too_new and result.notes:
            return [(None, f"Move to onnxruntime 1.18 or later. Or: {result.notes[-1]}.")]
        advice = advise(result, self.results)
        newer = advice.fixed_in_runtime and f"Move to {advice.fixed_in_runtime}, where it passes."
        if advice.workarounds or newer:
            return [*((name, None) for name in advice.workarounds), *([(None, newer)] if newer else [])]
        if result.status == "mismatch" and (cause := cause_of(self.id)):
            return [(None, f"The case {cause} has this fault, and a workaround.")]
        if advice.exports:
            return [(None, f"Export with {listed(describe_exports(advice.exports), 'or')} instead.")]
        if advice.fixed_in:
            return [(None, f"Move to torch {advice.fixed_in}, where it passes.")]
        reason = self.subject.case.no_workaround if self.subject else None
        return [(None, f"No workaround: {reason}" if reason else NO_WORKAROUND)]

    def _variant(self, name: str) -> Variant:
        own = [result for result in self.results if result.variant == name and result.status != "skip"]
        verdicts: dict[str, list[Target]] = collections.defaultdict(list)
        for result in own:
            verdicts[result.verdict].append(result.target)
        tried = {*self.original, *(result.target for result in own)}
        where = {verdict: describe_targets(targets, tried) for verdict, targets in verdicts.items()}
        entry = self.subject.case.variants.get(name) if self.subject else None
        if self.subject is None or entry is None:
            return Variant(name, "", "", "", where.pop("pass", []), where)
        parts = [part for part in (entry.module, entry.patch) if isinstance(part, Definition)]
        usage = [f"Export with {format_sizes(entry.example)}."] if entry.example else []
        usage += [f"Call `{entry.patch.__name__}` on the exported graph, and save it."] if entry.patch else []
        advice = " ".join(" ".join(part.doc for part in parts).split()) or " ".join(usage)
        code = _excerpt(self.subject, [part.__name__ for part in parts])
        return Variant(
            name, advice, " ".join([*usage, *_to_install(code)]), code, where.pop("pass", []), where
        )


def _to_install(code: str) -> Iterator[str]:
    """A sentence for each package beside torch that some code imports."""
    packages = set(re.findall(r"(?m)^\s*(?:from|import) (\w+)", code)) - {"torch", *sys.stdlib_module_names}
    for package in sorted(packages):
        yield _NEEDS_EVERYSHAPE if package == "everyshape" else f"It needs `pip install {package}`."


def summarise_cases(results: Iterable[Result], subjects: Iterable[Subject]) -> list[CaseSummary]:
    """A summary of each case that has a result, by family and name."""
    cases, known = by_case(results), {subject.id: subject for subject in subjects}
    summaries = [CaseSummary(case, own, known.get(case)) for case, own in cases.items()]
    return sorted(summaries, key=lambda case: (case.family, case.id))


def by_family(cases: Iterable[CaseSummary]) -> dict[str, list[CaseSummary]]:
    families: dict[str, list[CaseSummary]] = collections.defaultdict(list)
    for case in cases:
        families[case.family].append(case)
    return dict(families)


def milestones_by_version(
    cases: Sequence[CaseSummary],
) -> dict[tuple[str, str], list[tuple[CaseSummary, Milestone]]]:
    """By version and kind: torch first, the newest first, and regressions before fixes."""
    groups: dict[tuple[str, str], list[tuple[CaseSummary, Milestone]]] = collections.defaultdict(list)
    for case in cases:
        for milestone in case.milestones:
            groups[milestone.version, milestone.kind].append((case, milestone))
    order = sorted(groups, key=lambda key: (key[0].split()[0], numbers_in(key[0]), key[1]), reverse=True)
    return {key: groups[key] for key in order}


def _is_id(case: str) -> bool:
    """Whether this is a case's id, as against the FILE:NAME of a user's own model."""
    return "/" in case.strip("/.") and ":" not in case


def _facts(result: Result) -> Iterator[Fact]:
    calls = result.calls
    if calls and "shown" in calls:
        yield Fact("Call", calls["shown"], True)
    if result.counterexample is not None:
        yield Fact("Smallest shape", format_sizes(result.counterexample), True)
    if result.nearest_failure:
        yield Fact("Nearest to the export", format_sizes(result.nearest_failure), True)
    if result.values:
        yield Fact("Values", result.values, True)
    shapes = result.shapes or {}
    everywhere = bool(shapes.get("failed")) and shapes.get("failed") == shapes.get("run")
    if everywhere:
        yield Fact("Condition", "every shape that was tried")
    elif others := all_but_the_example(result):
        yield Fact("Condition", others)
    elif result.condition:
        yield Fact("Condition", result.condition, True)
    elif result.failing_sizes:
        yield Fact("Also fails at", "; ".join(map(format_sizes, result.failing_sizes)), True)
    if shapes.get("failed") and not (everywhere or result.condition):
        extent = "the whole range" if shapes.get("exhaustive") else "a sample"
        yield Fact("Shapes", f"{shapes['failed']} of {shapes.get('run')} fail ({extent})")
    if blame := result.blame:
        place = [
            blame.get("step") or blame["layer"],
            blame["node"] and f"node {blame['node']}",
            blame["module"] and f"module {blame['module']}",
            blame["file"] and blame["file"] + (f":{blame['line']}" if blame["line"] else ""),
        ]
        yield Fact("Blame", ", ".join(filter(None, place)))
    for other in result.other_failures:
        yield Fact(
            "Also", f"{other['status']} at {format_sizes(other['counterexample'])}: {other['message']}", True
        )
    if calls and calls["tried"] > 1 and not result.unsupported:
        yield Fact("Calls", f"{calls.get('passed', 0)} of {calls['tried']} pass")
        yield from (
            Fact("Also", f"{each['verdict']}: {each['call']}", True) for each in calls.get("others", ())
        )
    yield from (Fact("Note", note) for note in result.notes)
    if result.diagnosis_out_of_time:
        yield Fact("Note", DIAGNOSIS_OUT_OF_TIME)


def _excerpt(subject: Subject, names: Collection[str]) -> str:
    """The definitions of `names`, with the imports, helpers and constants that they use, in the file's order."""
    definitions: dict[str, ast.stmt] = {}
    module = parse_module(subject.text)
    for node in module.body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            definitions[node.name] = node
        elif isinstance(node, ast.Assign):
            bound = (part for target in node.targets for part in ast.walk(target))
            definitions.update({part.id: node for part in bound if isinstance(part, ast.Name)})
    needed: set[ast.stmt] = set()
    used: set[str] = set()
    pending = [definitions[name] for name in names if name in definitions]
    while pending:
        needed.add(node := pending.pop())
        used |= {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        pending += {definitions[name] for name in used & definitions.keys()} - needed

    imports = []
    for statement in (
        copy.copy(node) for node in module.body if isinstance(node, ast.Import | ast.ImportFrom)
    ):
        statement.names = [
            each for each in statement.names if (each.asname or each.name).partition(".")[0] in used
        ]
        imports += [ast.unparse(statement)] if statement.names else []
    lines, parts = subject.text.split("\n"), ["\n".join(imports)] if imports else []
    for node in sorted(needed, key=lambda node: node.lineno):
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
        parts.append("\n".join(lines[first - 1 : node.end_lineno]))
    return "\n\n\n".join(parts)
