"""Probes travel in batches, and the reference may work one batch ahead. Neither changes a result."""

import pytest
from harness.support import OWN_CASES, run_cases

from everyshape.engine.references.eager import EagerReference
from everyshape.search.probe import total_bytes

CASE = '''"""A test case."""
import os, torch
from everyshape import Case

class Net(torch.nn.Module):
    def forward(self, x):
        if not torch.jit.is_tracing() and x.shape[0] == {fatal}:
            os.abort()
        return x + 1

case = Case(Net, inputs={{"x": "float32[n, {width}]"}}, dims={{"n": (1, 150)}})
'''


def write_case(folder, fatal=0, width=2):
    (folder / "net.py").write_text(CASE.format(fatal=fatal, width=width))
    return folder / "net.py"


def with_and_without_a_spare_core(workspace, case):
    views = [workspace.with_options(shapes=300) for _ in range(2)]
    views[0].threads, views[1].threads = 2, 1
    return [run_cases(view, case) for view in views]


@pytest.mark.parametrize(("name", "status"), [("affine", "pass"), ("rare_area", "mismatch")])
def test_working_ahead_gives_the_same_result(workspace, name, status):
    ahead, in_turn = with_and_without_a_spare_core(workspace, OWN_CASES / "planted" / f"{name}.py")
    assert ahead == in_turn
    assert ahead[0].status == status


def test_a_crash_in_the_batch_ahead_is_put_down_to_its_own_shape(workspace, tmp_path):
    (ahead,), (in_turn,) = with_and_without_a_spare_core(workspace, write_case(tmp_path, fatal=97))
    assert ahead == in_turn
    assert (ahead.status, ahead.message) == ("invalid", "eager crashed with SIGABRT at n=97")


def test_a_batch_holds_at_most_2_mib_of_inputs(workspace, tmp_path, monkeypatch):
    batches, start_run = [], EagerReference.start_run

    def noting(reference, each, *arguments):
        batches.append(sum(total_bytes(inputs.values()) for inputs in each))
        return start_run(reference, each, *arguments)

    monkeypatch.setattr(EagerReference, "start_run", noting)
    monkeypatch.setattr("everyshape.engine.runtime_session._BATCH_SECONDS", 1000)
    (result,) = run_cases(workspace, write_case(tmp_path, width=1500))
    assert result.status == "pass"
    assert 2**20 < max(batches) <= 2 * 2**20
