"""The names by which people know a case: its own, those of what it calls, and those of what is at fault in it."""

import collections
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from everyshape.atlas.catalog import MODELS, OPERATORS, architecture_of, calls_of, is_in_atlas
from everyshape.results.result import Result
from everyshape.sources.subject import Subject
from everyshape.table.zoo import ZooModel

# A namespace before it, and an overload or arguments after it. JavaScript reads this too.
AROUND_A_NAME = (
    r"^(?:(?:torch|ops|nn|functional|f|tensor|aten|prims?|onnx|transformers|op|model)(?:\.|::|/))+"
    r"|(?:\.(?:default|tensor|scalar|vec))?(?:\(.*)?$"
)
# An ATen operator that more of the atlas's operators come down to says nothing of any one of them.
_MOST_SHARING = 6
# Families of checkpoints whose name is not that of their `model_type`.
_ALSO_KNOWN_AS = {
    "bert": "MiniLM, E5, BGE",
    "clip_vision_model": "CLIP",
    "deepseek_v3": "DeepSeek-R1",
    "dinov3_vit": "DINOv3",
    "gemma3_text": "Gemma 3",
    "gpt_neox": "Pythia",
    "llama": "Llama 2, Llama 3, Llama 3.1, Llama 3.2, Llama 3.3, Code Llama, TinyLlama, SmolLM2",
    "marian": "OPUS-MT",
    "phi": "Phi-2",
    "qwen2": "Qwen2.5",
    "siglip_vision_model": "SigLIP",
    "t5": "Flan-T5",
    "xlm-roberta": "XLM-R",
}
# A shorter first word of a model's name, such as the `all` of all-MiniLM, is not the name of its family.
_SHORTEST_FAMILY = 5


class Mention(NamedTuple):
    """A case that a name leads to. It is `about` that name, or else only calls it. It may be `named` so itself."""

    case: str
    about: bool
    named: bool = False


@functools.lru_cache(2**14)
def name_key(name: str) -> str:
    """The same for `nn.PixelShuffle`, `F.pixel_shuffle` and `aten::pixel_shuffle`."""
    return re.sub(r"[^a-z0-9]", "", re.sub(AROUND_A_NAME, "", name.strip().lower()))


def own_names(case_id: str) -> list[str]:
    """For `op/linalg.norm.inf`: all of it, the function, and that without its package. Then its layers'."""
    family, _, name = case_id.partition("/")
    if spec := architecture_of(case_id):
        others = [
            *spec.checkpoints,
            *filter(None, [spec.likened_to]),
            *_ALSO_KNOWN_AS.get(name, "").split(","),
        ]
        return [name, *calls_of(case_id)["classes"], *others, *(each.rpartition("/")[2] for each in others)]
    if family != OPERATORS:
        return [name or case_id]
    calls = calls_of(case_id)
    functions = [each for each in calls["functions"] if f"{name}.".startswith(f"{each}.")]
    return [name, *functions, *(each.rpartition(".")[2] for each in functions), *calls["modules"]]


def zoo_names(entry_id: str, script: str) -> list[str]:
    """For `zoo/ultralytics-yolov8n`: its package, itself, `yolov8`, `yolo`, and a checkpoint in its script."""
    package, _, name = entry_id.partition("/")[2].partition("-")
    families = [
        name[: found.start()] for found in re.finditer(r"(?<=[a-z]{3})v?\d|(?<=\d)[a-z]|(?<=\d)_", name)
    ]
    first = name.partition("_")[0]
    families += [first] if len(first) >= _SHORTEST_FAMILY or is_in_atlas(f"{MODELS}/{first}") else []
    checkpoints = re.findall(r'"([\w-]+/([\w.-]+))"', script)
    return [package, name, f"{package} {name}", *families, *itertools.chain(*checkpoints)]


def index_names(
    case_ids: Iterable[str],
    findings: Iterable[Result],
    subjects: Iterable[Subject],
    zoo: Iterable[ZooModel] = (),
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
        blamed = {key for finding in faults[case] for key in _at_fault(finding, subject, called)}
        named = set(map(name_key, own_names(case)))
        about = named | set(map(name_key, calls["classes"]))
        if family == OPERATORS:
            about |= (called | blamed) - owned
        elif family != MODELS:
            quoted = " ".join(re.findall("`[^`]*`", subject.summary if subject else ""))
            about |= blamed | (called & _keys_in(f"{quoted} {case.replace('_', ' ')}"))
        for key in (about | called | blamed) - {""}:
            index[key].append(Mention(case, key in about, key in named and is_in_atlas(case)))
    for model in zoo:
        own = name_key(model.name.partition("-")[2])
        for key in set(map(name_key, zoo_names(model.id, model.script))):
            index[key].append(Mention(model.id, about=True, named=key == own))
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
