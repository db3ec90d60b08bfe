"""`everyshape.check` on live modules, and the pytest plugin on a user's own cases."""

import copy
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

import everyshape

QUICK = {
    "inputs": {"x": "float32[n, 3]"},
    "dims": {"n": (1, 6)},
    "exporter": "torchscript",
    "diagnose": False,
}


class Mean(torch.nn.Module):
    def forward(self, x):
        return x.sum(0) / len(x)


def test_the_public_names():
    assert " ".join(everyshape.__all__) == "Case CheckReport FixReport InputError Result Workaround check fix"
    assert all(getattr(everyshape, name).__name__ == name for name in everyshape.__all__)


@pytest.mark.usefixtures("warm")
class TestLiveModules:
    def test_the_model_and_the_random_state_are_left_as_they_were(self):
        model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())
        model(torch.randn(5, 3)).sum().backward()
        model[2].eval()
        weights, gradient = copy.deepcopy(model.state_dict()), model[0].weight.grad.clone()

        def random_state():
            return random.getstate(), repr(np.random.get_state()), torch.get_rng_state().tolist()

        before = random_state()
        report = everyshape.check(model, **QUICK, seed=41)
        assert random_state() == before
        report.assert_passed()
        assert [part.training for part in model.modules()] == [True, True, True, False]
        torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
        assert torch.equal(model[0].weight.grad, gradient)

    def test_a_finding_is_readable_and_raises_for_pytest(self):
        report = everyshape.check(Mean(), **QUICK)
        assert isinstance(report, everyshape.CheckReport)
        assert not report
        (finding,) = report.findings
        assert (finding.status, finding.counterexample) == ("mismatch", {"n": 1})
        assert repr(report).startswith("Mean: goes wrong on 1 of 1 target; exported with n=2\n")
        with pytest.raises(AssertionError, match="fails at     n=1\n  passes at    n=2"):
            report.assert_passed()

    def test_the_weights_that_the_module_has_now_are_the_ones_checked(self):
        class Gated(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.gate = torch.nn.Parameter(torch.zeros(()))

            def forward(self, x):
                return x + self.gate * len(x)

        model = Gated()
        assert everyshape.check(model, **QUICK).passed
        torch.nn.init.ones_(model.gate)
        assert not everyshape.check(model, **QUICK).passed

    def test_a_class_from_a_notebook_cell_with_a_closure_as_its_hook(self):
        cell = "class Root(torch.nn.Module):\n    def forward(self, x):\n        return (x - SHIFT).sqrt()"
        namespace, shift = {"__name__": "__main__", "torch": torch, "SHIFT": 10**6}, 2 * 10**6
        exec(compile(cell, "<ipython-input-3>", "exec"), namespace)
        without_hook = everyshape.check(namespace["Root"], **QUICK)
        assert not without_hook.passed
        assert "only NaN" in without_hook.results[0].message
        report = everyshape.check(
            namespace["Root"], **QUICK, make_inputs=lambda inputs, sizes: {"x": inputs["x"] + shift}
        )
        assert report.passed

    @pytest.mark.filterwarnings("ignore:.*torch.jit")
    @pytest.mark.parametrize("change", [torch.nn.utils.parametrizations.weight_norm, torch.jit.script])
    def test_a_layer_that_torch_refuses_to_pickle(self, change):
        assert everyshape.check(change(torch.nn.Linear(3, 2)), **QUICK).passed

    def test_a_model_named_by_text(self, model_with):
        report = everyshape.check(model_with("x * 2"), **{**QUICK, "exporter": "TorchScript"}, opset=[13, 17])
        assert [(result.opset, result.status) for result in report.results] == [(13, "pass"), (17, "pass")]

    def test_a_factory_with_unseeded_weights_is_refused(self):
        with pytest.raises(everyshape.InputError, match="different weights"):
            everyshape.check(lambda: torch.nn.PReLU(init=random.SystemRandom().random()), **QUICK)

    def test_a_check_that_could_not_run_has_not_passed(self, model_with):
        report = everyshape.check(model_with("x"), **{**QUICK, "exporter": "dynamo"}, torch="1.12")
        assert not report.findings
        with pytest.raises(AssertionError, match="could not be checked"):
            report.assert_passed()


def test_a_module_that_cannot_be_copied_is_refused():
    model = Mean()
    model.batches = (n for n in range(3))
    with pytest.raises(everyshape.InputError, match="pass a function that builds it"):
        everyshape.check(model, **QUICK)


@pytest.mark.slow
def test_a_script_without_a_main_guard_runs_once(write):
    write("SCALE = 2", "settings.py")
    script = write(f"""
        import everyshape, settings

        class Net(torch.nn.Module):
            def forward(self, x):
                return x * settings.SCALE

        print(everyshape.check(Net(), **{QUICK}))
    """)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("Net: agrees with eager torch at every shape tried") == 1


@pytest.mark.slow
def test_the_plugin_holds_a_users_own_cases_to_their_own_record(write, tmp_path):
    case = '''"""Our pooling head."""
import torch
from everyshape import Case
from heads import Head

case = Case(Head, inputs={"x": "float32[n, 3]"}, dims={"n": (1, 6)})
'''
    suite = """
        import pytest

        @pytest.mark.everyshape(cases="cases", record="record")
        def test_cell(cell):
            cell.verify()
    """
    head = "class Head(torch.nn.Module):\n    def forward(self, x):\n        return {}"
    write(case, "cases/pooling/head.py", header="")
    write(suite, "test_exports.py", header="")

    def run_pytest(*flags):
        words = ["pytest", "-p", "everyshape.pytest_plugin", "--exporter", "torchscript", *flags]
        return subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, capture_output=True, text=True)

    write(head.format("x.mean(0)"), "heads.py")
    done = run_pytest("--update-record")
    assert done.returncode == 0, done.stdout
    assert list((tmp_path / "record").rglob("*.json*"))
    write(head.format("x.sum(0) / len(x)"), "heads.py")
    done = run_pytest()
    assert done.returncode == 1
    assert "the record has: pass" in done.stdout
