"""Read, copy and save ONNX files. A user's file is only ever read: every tool gets a copy."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from everyshape.engine.workspace import Workspace
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.graph import Artifact
from everyshape.spec.errors import InputError
from everyshape.spec.files import users_path


def find_file(path: Path) -> Path:
    """Raises InputError. A link is not resolved, since the data lies beside the link."""
    with users_path(path, "read"):
        if not path.expanduser().is_file():
            raise InputError(f"there is no file {path}: check the path of the ONNX file")
    if path.suffix.lower() == ".ort":
        raise InputError(
            f"{path} is in onnxruntime's own .ort format, which cannot be read or run unoptimised: "
            "check the .onnx file that it was converted from"
        )
    return path.expanduser().absolute()


def describe_file(workspace: Workspace, path: Path) -> Artifact:
    """Raises InputError where the file is no whole graph."""
    try:
        return workspace.describe(path)
    except (LibraryError, WorkerLost) as error:
        raise InputError(
            f"{path} is damaged or not an ONNX file ({error}): export it again, and keep any data file beside it"
        ) from None


def copy_graph(path: Path, info: Artifact, folder: Path) -> Path:
    """Copy a graph and its external data. Links are followed, since the runtimes refuse them."""
    for name in [path.name, *info.data_files]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path.parent / name, folder / name)
    return folder / path.name


def save_graph(
    workspace: Workspace,
    path: Path,
    to: Path,
    like: Path | None = None,
    replacing: Callable[[list[Path]], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
) -> None:
    """Write a graph to a file that the user named, whole or not at all. Raises InputError.

    It stands in for the file `like`. The graph and its data files are put into place within `replacing`.
    """
    with users_path(to, "write"):
        to.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=to.parent) as draft:
            graph = Path(draft, to.name).absolute()
            try:
                workspace.graphs.save(str(path), str(graph), str(like) if like else None)
            except LibraryError as error:
                raise InputError(f"cannot write {to}: {error}") from None
            data = [file for file in graph.parent.rglob("*") if file.is_file() and file != graph]
            places = {file: to.parent / file.relative_to(graph.parent) for file in [*data, graph]}
            with replacing(list(places.values())):
                for file, place in places.items():
                    place.parent.mkdir(parents=True, exist_ok=True)
                    file.replace(place)
