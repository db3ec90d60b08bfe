"""Match errors and findings to recorded cases. The site gets the same rules as data."""

import collections
import dataclasses
import functools
import re
import string
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from everyshape.atlas.catalog import FAMILIES, OPERATORS, is_in_atlas
from everyshape.results.result import Result
from everyshape.sources.subject import Subject
from everyshape.spec.case import ORIGINAL, Definition
from everyshape.table.names import Mention, name_key

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CHECK = "everyshape check export.py"
# Colour codes, also as a log viewer or `repr` leaves them, and what `repr` and JSON make of quotes and line ends.
NOISE = r"(?:(?:\x1b|\\x1b|\\033|\\u001b|\^\[|\ufffd|\u241b)?\[[0-9;]{1,12}m|\x1b\[m|\\n|[\s\xa0\ufeff])+"
QUOTE = r"\\'|[\u2018\u2019]"
# A text with these words holds an error, so a warning in it is not what its reader is asking about.
HAS_AN_ERROR = r"traceback \(most recent call last\)|\w(?:error|exception)(?::|'>)"
_UNSUPPORTED = "unsupported-operator"
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
# What differs from model to model ends a phrase: numbers, paths, brackets, and the class of the error.
_VARYING = re.compile(r"^\w+: |\S*[\d/]\S*|[(\[{<][^)\]}>]*[)\]}>]|\w+\.\.\.$")
# A shorter phrase would also match unrelated errors.
_LEAST_WORDS = 6
# Nearly every graph has these, and a wrong size from anywhere shows first in one of them.
_EVERYDAY_OPERATORS = re.compile(
    "add|sub|mul|matmul|gemm|conv|where|cast|identity|constant|constantofshape|shape|reshape|flatten|"
    "unsqueeze|expand|concat|split|slice|gather|range|equal|if|loop"
)


@dataclass(frozen=True)
class Cause:
    """What may be behind a kind of error, `when` its message has that pattern too, and a `case` that shows it."""

    text: str
    case: str | None = None
    when: str | None = None


@dataclass(frozen=True)
class ErrorKind:
    """An error in all of its wordings. kinds.toml explains the fields."""

    name: str
    patterns: Sequence[str]
    means: str
    causes: Sequence[Cause] = ()
    warnings: Sequence[str] = ()
    telling: bool = False
    vague: bool = False
    check: bool = True


@dataclass(frozen=True)
class Instance:
    """A case that has some error, in these results. It comes first where a text has one of its `cues`."""

    case: str
    results: list[Result] = field(default_factory=list)
    cues: Sequence[str] = ()


class Understood(NamedTuple):
    """An error's kind and operator, the causes that fit its message, and the cases that have the same error."""

    kind: ErrorKind
    operator: str
    causes: list[Cause]
    instances: list[Instance]

    @property
    def meaning(self) -> str:
        return self.kind.means.replace("{}", f"`{self.operator}`" if self.operator else "an operator")


@functools.cache
def written_kinds() -> list[ErrorKind]:
    entries = tomllib.loads(Path(__file__).with_name("kinds.toml").read_text(encoding="utf-8"))
    return [
        ErrorKind(name, **{**entry, "causes": [Cause(**cause) for cause in entry.get("causes", ())]})
        for name, entry in entries.items()
    ]


class KnownErrors:
    """The kinds of error in the order to try them, and for a telling one its instances by the key of their operator.

    A recorded message that is of no written kind becomes a kind of its own, by its longest phrase.
    """

    def __init__(
        self, findings: Iterable[Result], subjects: Iterable[Subject], names: Mapping[str, Sequence[Mention]]
    ) -> None:
        raised: dict[str, list[Result]] = collections.defaultdict(list)
        for finding in findings:
            for message in _raised(finding):
                raised[message].append(finding)
        sharp = [kind for kind in written_kinds() if not kind.vague]
        phrases = {
            _longest_phrase(message)
            for message, own in raised.items()
            if any(result.stage == "export" for result in own) and not _classify(_cleaned(message), sharp)
        }
        means = "These words were recorded from the cases below. Your model may reach them in another way."
        recorded = [ErrorKind(phrase, [phrase], means, telling=True) for phrase in sorted(phrases - {""})]
        self.kinds = [*sharp, *recorded, *(kind for kind in written_kinds() if kind.vague)]

        found: dict[tuple[str, str], dict[str, list[Result]]] = collections.defaultdict(dict)
        for message, own in raised.items():
            if (same := _classify(_cleaned(message), self.kinds)) and same[0].telling:
                for result in own:
                    found[same[0].name, name_key(same[1])].setdefault(result.case, []).append(result)
        # An operator that was missing once, or at a low opset, is answered by where it passes today.
        for key, mentions in names.items():
            cases = [each.case for each in mentions if each.about and each.case.startswith(f"{OPERATORS}/")]
            if cases and (_UNSUPPORTED, key) not in found:
                found[_UNSUPPORTED, key] = {case: [] for case in cases}
        known = {subject.id: subject for subject in subjects}
        self.instances: dict[str, dict[str, list[Instance]]] = collections.defaultdict(dict)
        for (kind, key), by_case in found.items():
            self.instances[kind][key] = _ranked(by_case, key, known)

    def understand(self, pasted: str) -> Understood | None:
        text = _cleaned(pasted)
        if (same := _classify(text, self.kinds)) is None:
            return None
        (kind, operator), lower = same, text.translate(_LOWER)
        causes = [cause for cause in kind.causes if re.search(cause.when or "", lower, re.ASCII)]
        instances = self.instances.get(kind.name, {}).get(name_key(operator), [])
        instances = sorted(instances, key=lambda each: not any(cue in lower for cue in each.cues))
        return Understood(kind, operator, causes, instances)


def _cleaned(text: str) -> str:
    return re.sub(QUOTE, "'", re.sub(NOISE, " ", text, flags=re.ASCII)).strip()


def _classify(text: str, kinds: Iterable[ErrorKind]) -> tuple[ErrorKind, str] | None:
    """The first kind that matches, and its operator as the text spells it. Every error comes before any warning."""
    lower, kinds = text.translate(_LOWER), list(kinds)
    rules = [(kind, pattern) for kind in kinds for pattern in kind.patterns]
    if not _compiled(HAS_AN_ERROR).search(lower):
        rules += [(kind, pattern) for kind in kinds for pattern in kind.warnings]
    for kind, pattern in rules:
        if found := _compiled(pattern).search(lower):
            return kind, text[slice(*found.span(1))] if found.lastindex else ""
    return None


@functools.cache
def gist_of(message: str) -> tuple[str, str]:
    """What two messages share if they have one cause: their kind and operator, or else the words that do not vary."""
    if same := _classify(_cleaned(message), (kind for kind in written_kinds() if not kind.vague)):
        return same[0].name, name_key(same[1])
    return " ".join(_VARYING.sub(" ", _cleaned(message)).split()), ""


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def _longest_phrase(message: str) -> str:
    """A pattern, or none where too few words would be left to tell the error by."""
    phrases = [re.findall(r"[a-z_]+", part) for part in _VARYING.split(_cleaned(message).translate(_LOWER))]
    longest = max(phrases, key=len)
    return r"\W+".join(longest) if len(longest) >= _LEAST_WORDS else ""


def _raised(result: Result) -> Iterator[str]:
    """The messages that libraries raised. That of a mismatch is everyshape's own, so it is left out."""
    if result.variant == ORIGINAL and not result.transient:
        yield from [result.message] if result.status == "fail" and result.message else []
        yield from (other["message"] for other in result.other_failures if other["status"] == "fail")


def _ranked(cases: Mapping[str, list[Result]], key: str, subjects: Mapping[str, Subject]) -> list[Instance]:
    """One with a workaround comes first: the plainest case of the family that has this error most often."""
    spread: collections.Counter[str] = collections.Counter()
    for case, results in cases.items():
        spread[case.partition("/")[0]] += len(results)

    def order(case: str) -> tuple[object, ...]:
        family, subject = case.partition("/")[0], subjects.get(case)
        if family in FAMILIES or subject is None:
            return True, name_key(case) != key, "/nn." not in case, len(case), case
        module, torches = subject.case.module, {result.torch for result in cases[case]}
        length = len(module.code) if isinstance(module, Definition) else 0
        return False, not subject.case.variants, -spread[family], -len(torches), length, case

    return [Instance(case, cases[case], _cues(subjects.get(case))) for case in sorted(cases, key=order)]


def _cues(subject: Subject | None) -> list[str]:
    """The packages that a written case is about."""
    needs = subject.case.requires if subject and not subject.is_generated else ()
    return [re.split(r"[^\w-]", need)[0].lower() for need in needs]


def with_same_error(finding: Result, errors: KnownErrors) -> list[Instance]:
    place = (finding.blame and finding.blame["file"]) or ""
    understood = errors.understand(f"{finding.message} {place}") if finding.status == "fail" else None
    instances = [
        dataclasses.replace(
            each, results=[r for r in _alike(finding, each.results) if r.stage == finding.stage]
        )
        for each in (understood.instances if understood else ())
    ]
    return [each for each in instances if each.results]


def with_same_fault(finding: Result, recorded: Iterable[Result]) -> list[Instance]:
    """Many faults end in the same kind of node, so the torch operation behind it must be the same too."""
    cases: dict[str, list[Result]] = collections.defaultdict(list)
    if (fault := _fault(finding)) and finding.operation:
        for result in _alike(finding, list(recorded)):
            if _fault(result) == fault:
                cases[result.case].append(result)
    same = [case for case, own in cases.items() if any(r.operation == finding.operation for r in own)]
    return [
        Instance(case, cases[case])
        for case in sorted(same, key=lambda c: (is_in_atlas(c), -len(cases[c]), c))
    ]


def _alike(finding: Result, results: Sequence[Result]) -> list[Result]:
    return [
        result
        for result in results
        if not (finding.transient or result.transient)
        and _exporter(finding) in (_exporter(result), None)
        and (
            result.target.deployment == finding.target.deployment or result.stage == finding.stage == "export"
        )
    ]


def _exporter(result: Result) -> str | None:
    return result.exporter and result.exporter.removesuffix("-axes")


def _fault(result: Result) -> tuple[str, str] | None:
    """The layer and the operator that are at fault. A faulty capture merely surfaces at some node."""
    operator = ((result.blame and result.blame["node"]) or "").lower()
    if (
        not (result.blame and operator)
        or result.blame["layer"] == "capture"
        or _EVERYDAY_OPERATORS.fullmatch(operator)
    ):
        return None
    return result.blame["layer"], operator
