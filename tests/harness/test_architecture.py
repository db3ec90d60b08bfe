"""The rules of docs/architecture.md that neither mypy nor import-linter can hold."""

import ast
import functools
import graphlib
import importlib.util
import inspect
import logging
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from harness.support import ROOT, cells_of

from everyshape import events
from everyshape.engine.factories import REFERENCES
from everyshape.engine.references.base import Reference
from everyshape.engine.workspace import Workspace
from everyshape.internals import torch as internals
from everyshape.internals.hypothesis import shrink_number
from everyshape.options import Options
from everyshape.processes.pool import WorkerPool
from everyshape.protocol.reference import ModelFacts, ReferenceOutputs, Survey
from everyshape.protocol.tensor import Tensor
from everyshape.scheduler.runner import Runner
from everyshape.spec.runtime_names import DEFAULT_RUNTIME
from everyshape.worker.weights import weights_digest

PACKAGE = ROOT / "src" / "everyshape"
TREES = {path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
CASE = "floor_shape/ceil_by_negation"


def files_with(wanted):
    return {name for name, tree in TREES.items() if any(map(wanted, ast.walk(tree)))}


def test_unix_only_calls_stand_in_one_module():
    unix = re.compile(
        r"import (fcntl|resource|pty)|os\.(fork|killpg|kill|setsid|getuid|waitpid)|socket\.(send|recv)_fds"
        r"|signal\.SIG(KILL|PIPE|HUP)|(pass_fds|start_new_session|preexec_fn)=True"
    )
    kinds = (ast.Import, ast.Attribute, ast.keyword)
    assert files_with(lambda node: isinstance(node, kinds) and unix.fullmatch(ast.unparse(node))) == {
        "posix.py"
    }


def test_private_names_of_other_libraries_stand_in_internals():
    def is_private(node):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            is_ours = getattr(node, "level", 0) or names[0].startswith("everyshape")
            return not is_ours and re.search(r"\b_[a-z]|\binternal", " ".join(names))
        ours = ("self", "cls", "part")
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ours:
            # Each is documented, whatever its name.
            allowed = ("_replace", "_asdict", "_fields", "_exit", "_getframe", "_check")
            return re.fullmatch(r"_[a-z]\w*", node.attr) and node.attr not in allowed
        return False

    assert {name.partition("/")[0] for name in files_with(is_private)} == {"internals"}


def test_the_default_runtime_is_written_once():
    def spells_it(node):
        return isinstance(node, ast.Constant) and DEFAULT_RUNTIME in str(node.value)

    assert files_with(spells_it) == {"spec/runtime_names.py"}


def module_name(file):
    return ".".join(["everyshape", *file.removesuffix(".py").split("/")]).removesuffix(".__init__")


def test_no_files_import_each_other_in_a_circle():
    """Imports in functions and for type checking count too. A package's own `__init__` does only where it is named."""
    modules = {module_name(file): tree for file, tree in TREES.items()}
    imports = {name: set() for name in modules}
    for name, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                imports[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                home = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), name.rpartition(".")[0]
                )
                inner = [f"{home}.{alias.name}" for alias in node.names]
                imports[name] |= {each if each in modules else home for each in inner}
    assert len(imports["everyshape.run.session"] & modules.keys()) > 10
    graphlib.TopologicalSorter(
        {name: own & modules.keys() - {name} for name, own in imports.items()}
    ).prepare()


def test_each_class_name_has_one_owner():
    names = [node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)]
    # Every module that a worker can serve calls its class so.
    assert {name for name in names if names.count(name) > 1} == {"Service"}


def test_every_class_says_what_it_is():
    assert files_with(lambda node: isinstance(node, ast.ClassDef) and not ast.get_docstring(node)) == set()


@pytest.mark.slow
def test_mypy_holds_the_host_to_the_interface_of_a_worker(tmp_path):
    (tmp_path / "wrong.py").write_text(
        "from everyshape.processes.services import GraphService\n"
        "from everyshape.processes.worker import Worker\n"
        "def right(worker: Worker[GraphService]) -> list[str]: return worker.service.describe('a').outputs\n"
        "def reply(worker: Worker[GraphService]) -> int: return worker.service.list_nodes('a')\n"
        "def argument(worker: Worker[GraphService]) -> None: worker.by(None).check(1)\n"
        "def method(worker: Worker[GraphService]) -> None: worker.service.run_graph({})\n"
    )
    words = [sys.executable, "-m", "mypy", "--config-file=", "--follow-imports=silent", "wrong.py"]
    printed = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stdout
    assert sorted(set(re.findall(r"wrong.py:(\d+): error", printed))) == ["4", "5", "6"], printed


@pytest.fixture(scope="module")
def diagnosed(warmed):
    """The events of one diagnosed finding, and the functions that were running whenever a worker was started."""
    heard, running, start = [], set(), WorkerPool.start

    def watched(*arguments):
        running.update(frame.frame.f_code for frame in inspect.stack(0))
        return start(*arguments)

    with (
        warmed(),
        pytest.MonkeyPatch.context() as patch,
        Workspace(Options(shapes=40, diagnose_time=120), heard.append) as workspace,
    ):
        patch.setattr(WorkerPool, "start", watched)
        (result,) = Runner(workspace, cache=False).run(cells_of(workspace, CASE)[:1])
    assert result.blame["line"]
    return heard, running


def test_no_property_starts_a_process(diagnosed):
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("everyshape")]
    members = [
        m for module in modules for c in vars(module).values() if inspect.isclass(c) for m in vars(c).values()
    ]
    getters = [m.fget for m in members if isinstance(m, property)]
    getters += [m.func for m in members if isinstance(m, functools.cached_property)]
    assert len(getters) > 20
    assert not {getattr(getter, "__code__", None) for getter in getters} & diagnosed[1]


def test_a_cell_tells_of_each_step_in_order(diagnosed):
    heard = diagnosed[0]
    assert list(dict.fromkeys(map(type, heard))) == [
        events.Exporting,
        events.Searching,
        events.Found,
        events.Diagnosing,
        events.Finished,
    ]
    tried = [event.tried for event in heard if isinstance(event, events.Searching)]
    assert tried == sorted(tried)
    assert 20 < tried[-1] <= 40
    assert str(heard[-1]) == f"{CASE}: torch 2.13.0, torchscript@17 on ort-cpu: mismatch"


def test_events_are_logged(workspace, caplog):
    with caplog.at_level(logging.INFO, "everyshape"):
        workspace.emit(events.Notice("100% %s"))
    assert caplog.messages == ["100% %s"]


def test_a_new_kind_of_reference_is_one_class(workspace, monkeypatch):
    class Unpadded(Reference):
        """Says that the input comes back as it is, which the graph does only where there is nothing to pad."""

        def open(self):
            return ModelFacts(weights_digest(torch.nn.Module()), 0, has_input_hook=False)

        def run(self, each, until=None, after=None):
            return [ReferenceOutputs({"0": Tensor.of(np.copy(inputs["x"].array))}) for inputs in each]

        def survey(self, inputs):
            return Survey(plain=True, positional=True, constants=[])

    monkeypatch.setitem(REFERENCES, "eager", Unpadded)
    cell = cells_of(workspace, CASE)[1]
    (result,) = Runner(workspace, cache=False).run([cell])
    assert (result.status, result.counterexample) == ("mismatch", {"batch": 1, "t": 5})
    assert result.message == "output 0 has shape (1, 8, 4); eager has (1, 5, 4)"


class TestWhatIsReliedOnInTorch:
    def test_the_default_opset_is_known(self):
        assert internals.default_opset() == 20

    def test_a_process_can_tell_that_cuda_is_not_lost(self):
        assert internals.is_cuda_lost_to_fork() == torch.cuda.is_initialized()

    def test_the_operator_registry_is_built_by_one_class_method(self):
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        assert list(inspect.signature(ONNXRegistry.from_torchlib).parameters) == ["opset_version"]

    @pytest.mark.filterwarnings("ignore")
    def test_the_tracer_can_be_run_alone(self):
        class Sizes(torch.nn.Module):
            def forward(self, x):
                seen.append(type(x.shape[0]))
                return x * 2

        seen = []
        internals.run_under_tracer(Sizes(), [torch.ones(2)])
        assert internals.trace(Sizes(), (torch.ones(2),))(torch.ones(3)).tolist() == [2, 2, 2]
        assert seen == [torch.Tensor] * 2

    def test_operators_can_be_intercepted_and_described(self):
        def note(operator, arguments, keywords):
            seen[operator.name] = (
                operator.is_view,
                operator.writes,
                operator.argument("largest", arguments, keywords),
            )
            return operator.function(*arguments, **keywords)

        x, seen = torch.ones(4), {}
        with internals.intercepting(note):
            x.view(2, 2).add_(1).topk(1)
        assert seen == {"view": (True, False, None), "add": (False, True, None), "topk": (False, False, True)}
        assert internals.can_intercept_operators()
        assert (
            internals.storage_address(x[1:])
            == internals.storage_address(x)
            != internals.storage_address(x + 1)
        )
        assert internals.version_of(x) == 1

    def test_a_module_keeps_its_state_in_four_tables(self):
        names = {name for table in internals.module_tables(torch.nn.BatchNorm1d(2)) for name in table}
        assert {"eps", "weight", "running_mean"} <= names

    def test_views_know_their_base_and_function_modes_exist(self):
        base = torch.ones(4)
        assert (internals.base_of_view(base[1:]) is base, internals.has_function_modes()) == (True, True)

    def test_a_program_keeps_its_guards_with_their_lines(self):
        class Branch(torch.nn.Module):
            def forward(self, x):
                return x * 2 if x.shape[0] % 7 != 3 else x

        program = torch.export.export(
            Branch(), (torch.ones(5),), dynamic_shapes=({0: torch.export.Dim.AUTO},)
        )
        (size,) = next(iter(program.graph.nodes)).meta["val"].shape
        assert internals.first_symbol_of(size) == internals.expression_of(size)
        ((guard, lines),) = internals.guard_sources(program)
        assert [guard] == internals.guards_of(program)
        assert not guard.subs(internals.expression_of(size), 10)
        assert Branch.forward.__code__.co_firstlineno + 1 in [line for _, line in lines]
        assert internals.deferred_asserts_of(program) == []


def test_what_is_relied_on_in_hypothesis_and_xdist():
    from hypothesis.internal.conjecture.providers import HypothesisProvider
    from xdist.scheduler import LoadScheduling

    assert (shrink_number(-7.3, lambda n: n < -2), shrink_number(900, lambda n: n > 40)) == (-3, 41)
    assert callable(HypothesisProvider._maybe_draw_constant)
    assert list(inspect.signature(LoadScheduling._send_tests).parameters) == ["self", "node", "num"]
