"""Find cases by id, family, file or folder. Those of the atlas come only when they are named."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from everyshape.atlas import catalog
from everyshape.sources.case_reader import CaseFileError, read_case
from everyshape.sources.shipped import CASES
from everyshape.sources.subject import Subject
from everyshape.spec.errors import InputError, hint
from everyshape.spec.files import users_path


@dataclass
class Selection:
    """The cases that could be read, and an error for each that could not."""

    subjects: list[Subject] = field(default_factory=list)
    broken: list[CaseFileError] = field(default_factory=list)


def case_files(root: Path = CASES) -> dict[str, Path]:
    """Every case file under `root` by id. Files and folders that start with `_` or `.` are helpers."""
    found = {path.relative_to(root).with_suffix(""): path for path in sorted(root.rglob("*.py"))}
    return {
        name.as_posix(): path
        for name, path in found.items()
        if name.name != "conftest" and not any(part.startswith(("_", ".", "test_")) for part in name.parts)
    }


def load_cases(names: Sequence[str] = (), root: Path = CASES) -> Selection:
    """Read the named cases, or all of them."""
    known = case_files(root)
    chosen: dict[str, Path] = {} if names else known
    generated: set[str] = set()
    for name in names:
        if root == CASES and (found := _in_atlas(name.strip().rstrip("/"))):
            generated.update(found)
            continue
        for case_id, path in _find(name, known).items():
            if chosen.setdefault(case_id, path).resolve() != path.resolve():
                raise InputError(f"{chosen[case_id]} and {path} are both case {case_id!r}: rename one")
    selection = Selection()
    for case_id, path in sorted(chosen.items()):
        try:
            selection.subjects.append(read_case(path, case_id))
        except CaseFileError as error:
            selection.broken.append(error)
    selection.subjects += map(catalog.atlas_subject, sorted(generated))
    return selection


def load_known(case_ids: Iterable[str]) -> Selection:
    """Those of these cases that ship with everyshape. A record may also have others."""
    shipped = {
        *case_files(),
        *(case_id for family in catalog.FAMILIES for case_id in catalog.atlas_ids(family)),
    }
    names = sorted(shipped.intersection(case_ids))
    return load_cases(names) if names else Selection()


def _in_atlas(name: str) -> list[str]:
    """A family, one case, or an operator's variants: `op/div` stands for `op/div.floor_rounding` and the rest."""
    if name in catalog.FAMILIES:
        return catalog.atlas_ids(name)
    family = name.partition("/")[0]
    if family not in catalog.FAMILIES or Path(name).exists():
        return []
    if catalog.is_in_atlas(name):
        return [name]
    ids = catalog.atlas_ids(family)
    if variants := [case_id for case_id in ids if case_id.startswith(f"{name}.")]:
        return variants
    if name.endswith(".py"):
        return []
    endings = [
        case_id for case_id in ids if case_id.endswith(f".{name.rpartition('/')[2].rpartition('.')[2]}")
    ]
    raise InputError(
        f"the atlas has no {name!r}: " + (f"did you mean {endings[0]}?" if endings else hint(name, ids))
    )


def _find(name: str, known: dict[str, Path]) -> dict[str, Path]:
    prefix = name.strip().rstrip("/")
    found = {i: path for i, path in known.items() if i == prefix or i.startswith(prefix + "/")}
    if found:
        return found
    path = Path(name).expanduser()
    with users_path(path, "read"):
        exists = path.exists()
    if not exists:
        if path.suffix == ".py":
            raise InputError(f"there is no file {name}: check the path")
        families = {case_id.partition("/")[0] for case_id in known}
        raise InputError(f"no case, family or file is named {name!r}: {hint(prefix, [*families, *known])}")
    files = list(case_files(path).values()) if path.is_dir() else [path]
    if not files:
        raise InputError(f"the folder {name} holds no case files")
    ids = {file.resolve(): case_id for case_id, file in known.items()}
    return {ids.get(f.resolve(), f"{f.resolve().parent.name}/{f.stem}"): f for f in files}
