"""A folder that shows one finding without everyshape: a script, the graph and the inputs."""

import contextlib
import functools
import io
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from everyshape.diagnose.inline import model_source
from everyshape.engine.dims import match_inputs
from everyshape.engine.session import Examination
from everyshape.protocol import Tensor
from everyshape.results.result import Result
from everyshape.search.probe import Probe
from everyshape.spec.domain import format_sizes
from everyshape.stacks.catalog import RUNTIMES

SCRIPT = "reproduce.py"
# From a finding and the text of its script to more files for the folder, by name.
Describe = Callable[[Result, str], Mapping[str, str]]


def write_reproducer(folder: Path, exam: Examination, result: Result, describe: Describe) -> None:
    """The folder appears whole or not at all. Raises OSError."""
    files, script = _contents(exam, result)
    texts = {SCRIPT: script, **describe(result, script)}
    files.update({name: text.encode("utf-8", "backslashreplace") for name, text in texts.items()})
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        draft = Path(scratch, "new")
        for name, contents in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(contents, Path):
                shutil.copyfile(contents, draft / name)
            else:
                (draft / name).write_bytes(contents)
        with contextlib.suppress(FileNotFoundError):
            folder.rename(Path(scratch, "old"))
        draft.replace(folder)


def _contents(exam: Examination, result: Result) -> tuple[dict[str, Path | bytes], str]:
    export, oracle, judge, subject = exam.export, exam.oracle, exam.judge, exam.cell.subject
    assert export is not None
    assert oracle is not None
    assert judge is not None
    runtime, contents = RUNTIMES[result.runtime], result.replay or {}
    failing = export.example
    if result.counterexample is not None:
        failing = oracle.answer(
            Probe.at(result.counterexample, contents.get("seed", 0), contents.get("masks"))
        )
    source = model_source(exam.cell)
    # Such a runtime's environment has no torch, so the script starts from the stored graph and answers.
    stored = runtime.apart_from_torch and export.failure is None
    kept = judge.positions_kept(failing)
    names = list(failing.outputs)
    files: dict[str, Path | bytes] = {
        "example.npz": _archive({name: tensor.array for name, tensor in export.example.inputs.items()}),
        "inputs.npz": _archive({name: tensor.array for name, tensor in failing.inputs.items()}),
        "eager.npz": _archive({str(i): tensor.array for i, tensor in enumerate(failing.outputs.values())}),
        **({} if stored else source.files),
    }
    padded = {str(names.index(name)): mask for name, mask in kept.items() if mask is not None}
    if padded:
        files["unpadded.npz"] = _archive(padded)
    for file in map(Path, export.graph.get("files", ())):
        files[file.relative_to(export.path.parent).as_posix()] = file
    from_user = subject.onnx is not None
    declared = export.graph.get("outputs", []) if from_user else []
    difference = result.difference
    script = (
        _environment()
        .get_template("reproduce.py.j2")
        .render(
            result=result,
            runtime=runtime,
            source=source,
            case=subject.case,
            export=export,
            stored=stored,
            exports=not (stored or from_user or runtime.trains),
            at=format_sizes(failing.probe.sizes),
            feeds=match_inputs(export.signature, export.graph, from_user) if from_user else None,
            order=[declared.index(name) for name in names] if sorted(declared) == sorted(names) else None,
            dtypes={name: tensor.dtype for name, tensor in failing.inputs.items()},
            bfloat16=any(
                t.dtype == "bfloat16" for t in [*failing.inputs.values(), *failing.outputs.values()]
            ),
            survey=oracle.survey,
            output=difference and names.index(difference["output"]),
            all_outputs=len(declared) in (0, len(names)),
            counted=difference
            and [n for n in names if kept.get(n, True) is not None].index(difference["output"]),
            tolerance=difference and _tolerance(difference["allowed"], failing.outputs[difference["output"]]),
            padded=padded,
            dies=result.transient or " crashed with " in (result.message or ""),
            timeout=exam.lab.settings.timeout,
        )
    )
    return files, script


def _tolerance(allowed: float | None, expected: Tensor) -> str:
    """Noise is measured only where values were compared. Elsewhere this merely tells when the fault is gone."""
    if allowed is not None or not expected.is_float:
        return f"rtol=0, atol={allowed or 0}"
    return "rtol=0.05, atol=0.05" if "16" in expected.dtype else "rtol=1e-4, atol=1e-4"


def _archive(arrays: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("everyshape.diagnose"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["repr"] = repr
    # A line break would end the comment, and what followed it would run.
    environment.filters["comment"] = lambda text: "".join(c if c.isprintable() else " " for c in str(text))
    return environment
