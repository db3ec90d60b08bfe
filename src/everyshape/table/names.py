"""The names by which people know a case: its own, those of what it calls, and those of what is at fault in it."""

import collections
import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from everyshape.atlas.catalog import MODELS, OPERATORS, calls_of, is_in_atlas
from everyshape.results.result import Result
from everyshape.sources.subject import Subject

# A namespace before it, and an overload or arguments after it. JavaScript reads this too.
AROUND_A_NAME = (
    r"^(?:(?:torch|ops|nn|functional|f|tensor|aten|prims?|onnx|transformers|op|model)(?:\.|::|/))+"
    r"|(?:\.(?:default|tensor|scalar|vec))?(?:\(.*)?$"
)
# An ATen operator that more of the atlas's operators come down to says nothing of any one of them.
_MOST_SHARING = 6


class Mention(NamedTuple):
    """A case that a name leads to. It is `about` that name, or else only calls it. `findings` are its fault."""

    case: str
    about: bool
    findings: list[Result]


@functools.lru_cache(2**14)
def name_key(name: str) -> str:
    """The same for `nn.PixelShuffle`, `F.pixel_shuffle` and `aten::pixel_shuffle`."""
    return re.sub(r"[^a-z0-9]", "", re.sub(AROUND_A_NAME, "", name.strip().lower()))


def own_names(case_id: str) -> list[str]:
    """For `op/linalg.norm.inf`: all of it, the function, and that without its package. Then its layers'."""
    family, _, name = case_id.partition("/")
    if family != OPERATORS:
        return [name or case_id]
    calls = calls_of(case_id)
    functions = [each for each in calls["functions"] if f"{name}.".startswith(f"{each}.")]
    return [name, *functions, *(each.rpartition(".")[2] for each in functions), *calls["modules"]]


def index_names(
    case_ids: Iterable[str], findings: Iterable[Result], subjects: Iterable[Subject]
) -> dict[str, list[Mention]]:
    """The cases under the key of each name. Only a case with its subject is searched for its faulty line."""
    known, faults = {subject.id: subject for subject in subjects}, collections.defaultdict(list)
    for finding in findings:
        faults[finding.case].append(finding)
    case_ids = list(case_ids)
    sharing = collections.Counter(
        name for case in case_ids if case.startswith(f"{OPERATORS}/") for name in calls_of(case)["aten"]
    )
    owned = {name_key(name) for case in case_ids if is_in_atlas(case) for name in own_names(case)}
    index: dict[str, list[Mention]] = collections.defaultdict(list)
    for case in case_ids:
        family, calls, subject = case.partition("/")[0], calls_of(case), known.get(case)
        called = {name_key(name) for kind in ("functions", "modules") for name in calls[kind]}
        if family == OPERATORS:
            called = {name_key(name) for name in calls["aten"] if sharing[name] <= _MOST_SHARING}
            # An exporter meets `grid_sampler`, before that becomes `grid_sampler_2d`.
            called |= {re.sub(r"[123]d$", "", key) for key in called}
        elif family != MODELS:
            called |= set(map(name_key, calls["aten"]))
        blamed = collections.defaultdict(list)
        for finding in faults[case]:
            for key in set(_at_fault(finding, subject, called)):
                blamed[key].append(finding)
        about = set(map(name_key, [*own_names(case), *calls["classes"]]))
        if family == OPERATORS:
            about |= {*called, *blamed} - owned
        elif family != MODELS:
            quoted = " ".join(re.findall("`[^`]*`", subject.summary if subject else ""))
            about |= blamed.keys() | (called & _keys_in(f"{quoted} {case.replace('_', ' ')}"))
        for key in {*about, *called, *blamed} - {""}:
            index[key].append(Mention(case, key in about, blamed[key]))
    return dict(sorted(index.items()))


def _at_fault(finding: Result, subject: Subject | None, called: set[str]) -> Iterator[str]:
    blame = finding.blame
    yield name_key(finding.unsupported or "")
    if blame is None or blame["layer"] in ("runtime", "later-step"):
        return
    # A faulty capture merely surfaces at some node.
    if blame["layer"] != "capture":
        yield from (name_key(name.partition(" ")[0]) for name in (blame["node"], finding.operation) if name)
    if subject and subject.path and blame["line"] and (blame["file"] or "").endswith(subject.path.name):
        yield from called & _keys_in("".join(subject.text.splitlines()[blame["line"] - 1 : blame["line"]]))


def _keys_in(code: str) -> set[str]:
    return {name_key(name) for name in [*re.findall(r"\w+", code), *re.findall(r"[\w.]+", code)]} - {"shape"}
