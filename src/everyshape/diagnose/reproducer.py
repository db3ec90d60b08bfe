"""A folder that shows one finding without everyshape: a script, the graph and the inputs."""

import ast
import dataclasses
import functools
import io
import re
import shutil
import tempfile
import tokenize
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from everyshape.compare.suspects import own_rounding
from everyshape.diagnose.excerpts import excerpt_of
from everyshape.diagnose.shared_model import NotShareable, shareable_copy
from everyshape.engine.answers import Answer
from everyshape.engine.comparator import Comparator
from everyshape.engine.graphs.base import Graph
from everyshape.engine.references.base import ReferenceLost
from everyshape.engine.second_run import AsTypedGraph
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.runtime import ModuleToExport
from everyshape.protocol.tensor import Tensor
from everyshape.results.private import public_result, without_home
from everyshape.results.result import Difference, Result
from everyshape.run.searching import CellRun
from everyshape.search.recipes import uses_samples
from everyshape.sources.live import PICKLE, LiveModel
from everyshape.spec.domain import format_sizes
from everyshape.spec.trees import argument_names
from everyshape.stacks.catalog import Runtime
from everyshape.verdict import verdict
from everyshape.wording import some_of

SCRIPT = "reproduce.py"
# A graph that is larger is left out, where the script can export it again or finds it in its own place.
MOST_COPIED_BYTES = 32 * 2**20
_EXPORT_WITH_TRANSFORMERS = "everyshape.worker.exporters.transformers.export_with_transformers"
# From a finding, the text of its script and what each file holds, to more files for the folder, by name.
Describe = Callable[[Result, str, Mapping[str, str]], Mapping[str, str]]
_MOST_NAMED = 12
# With this, the rounding of a narrow graph's large elements does not pass for a fault in its small ones.
_NARROW_RTOL = 0.005


@dataclasses.dataclass
class _Folder:
    """The `files` of a reproducer by name, with what each `holds` in words, and what of that is `private`."""

    files: dict[str, Path | bytes] = dataclasses.field(default_factory=dict)
    holds: dict[str, str] = dataclasses.field(default_factory=dict)
    private: dict[str, None] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    def add(self, name: str, contents: Path | bytes, holds: str, private: str | None = None) -> None:
        self.files[name], self.holds[name] = contents, holds
        self.private.update({private: None} if private else {})


def with_reproducer(folder: Path, run: CellRun, describe: Describe) -> Result:
    """The run's result, with its reproducer in this folder, or else with a note that says why it has none."""
    result = run.result
    # Without its call, the export died before it had built the model.
    if not (run.graph and run.comparisons) or (run.graph.failure and not run.graph.call):
        return result
    graph, runtime, comparator = run.graph, run.cell.runtime, run.comparisons.comparator
    second, failure = run.session and run.session.second, verdict(run.evidence).failure
    if second and comparator.second and failure and failure.outcome.is_second:
        graph, runtime, comparator = second.graph, second.runtime, comparator.second
    try:
        contents, script = _contents(graph, runtime, comparator, public_result(result))
        _write(folder, contents, {**describe(public_result(result), script, contents.holds), SCRIPT: script})
    except (OSError, ReferenceLost, NotShareable, LibraryError, WorkerLost) as trouble:
        return dataclasses.replace(result, notes=[*result.notes, f"no reproducer: {trouble}"])
    is_users = run.cell.problem.case is None
    warning = (
        [f"the reproducer holds {' and '.join(contents.private)}"] if contents.private and is_users else []
    )
    return dataclasses.replace(
        result, reproducer=str(folder), notes=[*result.notes, *contents.notes, *warning]
    )


def _write(folder: Path, contents: _Folder, texts: Mapping[str, str]) -> None:
    """Put the files into place once all are written, the script last. The user's own files there stay."""
    files = {
        **contents.files,
        **{name: text.encode("utf-8", "backslashreplace") for name, text in texts.items()},
    }
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as draft:
        for index, data in enumerate(files.values()):
            if isinstance(data, Path):
                shutil.copyfile(data, Path(draft, str(index)))
            else:
                Path(draft, str(index)).write_bytes(data)
        (folder / PICKLE).unlink(missing_ok=True)  # That of an earlier run must not outstay its listing.
        for index, name in enumerate(files):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Path(draft, str(index)).replace(folder / name)


def _contents(graph: Graph, runtime: Runtime, comparator: Comparator, result: Result) -> tuple[_Folder, str]:
    # The script runs the tools itself, unless the runtime's environment is not one that would have them.
    is_apart = runtime.apart_from_torch or runtime.python not in (None, graph.cell.python)
    tools = graph.cell.after if result.stage == "tool" or not (is_apart or graph.failure) else ()
    binding = None if graph.failure else graph.bind()
    graph = graph.before_tools if tools else graph
    problem, survey = graph.cell.problem, graph.answers.survey
    failing = graph.answers.at_counterexample(result) or graph.example
    source = problem.model.standalone(problem.case, result.variant)
    # Such a runtime's environment has no torch, so the script starts from the stored graph and answers.
    # So it does where the model's noise was fixed.
    stored = result.stage == "tool" or (
        not graph.failure and (is_apart or failing.draws > 0 or not graph.cell.problem.has_torch_model)
    )
    folder = _Folder()
    if isinstance(problem.model, LiveModel) and not stored:
        try:
            _add_model(folder, graph, problem.model, failing)
        except NotShareable as reason:
            if graph.failure:
                raise NotShareable(f"the model cannot be shared: {reason}") from None
            folder.notes.append(f"the reproducer has eager's answer in place of the model: {reason}")
            stored = True
    for name, path in source.files.items() if not stored else ():
        folder.add(name, path, "code of everyshape's that the script imports")
    exports = (graph.is_repeatable or bool(graph.failure)) and not stored
    kept, names = comparator.positions_kept(failing), list(failing.outputs)
    padded = {str(names.index(name)): mask for name, mask in kept.items() if mask is not None}
    _add_arrays(folder, graph, failing, padded)
    parts = (
        {n: graph.path.parent / n for n in [graph.path.name, *graph.artifact.data_files]}
        if graph.artifact
        else {}
    )
    large = sum(path.stat().st_size for path in parts.values()) > MOST_COPIED_BYTES
    elsewhere = graph.lasting_path() if large and not is_apart else None
    if not (large and (exports or elsewhere)):
        _add_graph(folder, graph, parts)

    declared = list(binding.outputs) if binding else []
    difference = result.difference
    trains = isinstance(graph.loadable(), ModuleToExport)
    nested = list(graph.signature.inputs) != graph.signature.arguments and not survey.has_example
    needed = [
        "everyshape.protocol.tensor.Tensor",
        *([] if stored else ["everyshape.worker.trees.to_torch", "everyshape.worker.trees.from_torch"]),
        *(["everyshape.worker.calls.split_example"] if survey.has_example and not stored else []),
        *([] if stored or survey.plain else ["everyshape.worker.trees.flatten"]),
        *(["everyshape.spec.trees.unflatten"] if nested and not stored else []),
        *([_EXPORT_WITH_TRANSFORMERS] if exports and not graph.exporter.is_torchs else []),
        *(f"everyshape.worker.tools.{tool.function}" for tool in tools),
        *([f"everyshape.worker.{runtime.service}.Service"] if binding else []),
        *(["everyshape.worker.runtimes.base.tensors_in"] if binding else []),
    ]
    script = (
        _environment()
        .get_template("reproduce.py.j2")
        .render(
            result=result,
            runtime=runtime,
            options=graph.workspace.options_of(runtime),
            source=source,
            case=problem.inputs,
            graph=graph,
            survey=survey,
            stored=stored,
            exports=exports,
            trains=trains,
            tools=[tool.function for tool in tools],
            runs=binding is not None,
            nested=nested,
            elsewhere=elsewhere and str(elsewhere),
            shared_code=excerpt_of(*needed),
            at=format_sizes(failing.probe.sizes),
            feeds=dict(binding.inputs) if binding else None,
            casts=dict(binding.casts) if binding else {},
            fixed={name: (t.dtype, t.array.tolist()) for name, t in binding.fixed.items()} if binding else {},
            is_reduced=comparator.reduced is not None,
            reference=failing.name,
            dtypes={name: tensor.dtype for name, tensor in failing.inputs.items()},
            output_dtypes=[tensor.dtype for tensor in failing.outputs.values()],
            parameters=argument_names(list(failing.inputs)),
            output=difference and names.index(difference["output"]),
            position=difference
            and (declared if difference["output"] in declared else names).index(difference["output"]),
            count=len(declared) or len(names),
            tolerance=difference
            and _tolerance(difference, failing.outputs[difference["output"]], comparator),
            padded=padded,
            loses_state=bool(failing.lost_state) and result.status == "mismatch" and not stored,
            dies=result.transient or " crashed with " in (result.message or ""),
            timeout=graph.workspace.options.timeout,
        )
    )
    has_source = problem.path and not stored
    folder.holds[SCRIPT] = "the script" + (", with the source of the case" if has_source else "")
    return folder, _without_home(script)


def _add_model(folder: _Folder, graph: Graph, source: LiveModel, failing: Answer) -> None:
    shared = shareable_copy(graph, source, failing)
    named = some_of(shared.texts, _MOST_NAMED)
    holds = "the model: its weights, and the settings and compiled code that forward uses"
    texts = f". It has text under {named}" if named else ""
    folder.add(PICKLE, shared.path, holds + texts, "the model's weights")


def _add_arrays(folder: _Folder, graph: Graph, failing: Answer, padded: Mapping[str, Any]) -> None:
    def arrays(tensors: Mapping[str, Tensor]) -> bytes:
        return _archive({name: tensor.array for name, tensor in tensors.items()})

    # A hook may return anything, such as rows of a data set. A loop starts from a sample where there is one.
    is_hooked = graph.answers.facts.has_input_hook
    is_sampled = graph.answers.spec.samples and uses_samples(failing.probe.values)
    hooked, sampled = "what your make_inputs returned", "values from your samples or your script's example"
    example, inputs = hooked if is_hooked else None, sampled if is_sampled else None
    inputs = inputs or example
    folder.add(
        "example.npz",
        arrays(graph.example.inputs),
        f"the export inputs: {example or 'drawn at random'}",
        example,
    )
    folder.add(
        "inputs.npz", arrays(failing.inputs), f"the failing inputs: {inputs or 'drawn at random'}", inputs
    )
    outputs = {str(number): tensor for number, tensor in enumerate(failing.outputs.values())}
    folder.add("eager.npz", arrays(outputs), "the right answer to the failing inputs")
    if padded:
        folder.add("unpadded.npz", _archive(padded), "which elements of that are no padding")


def _add_graph(folder: _Folder, graph: Graph, parts: Mapping[str, Path]) -> None:
    for name, path in parts.items():
        if path != graph.path:
            folder.add(name, path, "weights of the graph", "the model's weights")
            continue
        stripped = graph.workspace.new_folder() / name
        graph.workspace.graphs.strip(str(path), str(stripped))
        holds = "the graph and its weights, without metadata or stack traces"
        holds += ". Each node's result is rounded to its type" if isinstance(graph, AsTypedGraph) else ""
        folder.add(name, stripped, holds, "the model's weights")


def _without_home(script: str) -> str:
    """The same script, in which a path in the home folder starts from that of whoever runs it."""
    lines = re.split(r"(?<=\n)", script)
    for token in reversed(list(tokenize.generate_tokens(io.StringIO(script).readline))):
        (row, start), (last_row, end) = token.start, token.end
        if token.type == tokenize.STRING and row == last_row and token.string[0] in "'\"":
            text = ast.literal_eval(token.string)
            if not text.startswith("~") and (short := without_home(text)).startswith("~"):
                lines[row - 1] = (
                    f"{lines[row - 1][:start]}os.path.expanduser({short!r}){lines[row - 1][end:]}"
                )
    return without_home("".join(lines))


def _tolerance(difference: Difference, expected: Tensor, comparator: Comparator) -> str:
    """The arguments of `isclose`. Where no noise was measured, they merely tell when the fault is gone."""
    if not expected.is_float:
        return "rtol=0, atol=0"
    if comparator.tolerance:
        return f"rtol={comparator.tolerance.rtol!r}, atol={comparator.tolerance.atol!r}"
    if comparator.reduced and difference["error"]:
        # That error is a mean over many elements, of which the worst is off by as much at least.
        return f"rtol={_NARROW_RTOL}, atol={difference['error'] / 2:.3g}"
    if difference["error"] and difference["allowed"] is not None:
        # The allowance was that of the worst element, and others may be noisier.
        atol = max(difference["allowed"], difference["error"] / 4)
        return f"rtol={own_rounding(expected.dtype)[0]:.2g}, atol={atol:.3g}"
    return "rtol=0.05, atol=0.05" if "16" in expected.dtype else "rtol=1e-4, atol=1e-4"


def _archive(arrays: Mapping[str, Any]) -> bytes:
    """An .npz file. `np.savez` would take an input named `file` for its own argument."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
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
