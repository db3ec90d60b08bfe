"""A worker that crashes, hangs or passes its memory cap costs one result, and the run goes on."""

import psutil
import pytest
from harness.support import OWN_CASES, by_name, run_cases

from everyshape.engine.workspace import Workspace
from everyshape.options import Options


@pytest.fixture(scope="module")
def results():
    before = set(psutil.Process().children(recursive=True))
    with Workspace(Options(shapes=60, timeout=4, memory=2**30, diagnose=False)) as workspace:
        results = by_name(run_cases(workspace, OWN_CASES / "faults", "empty_tensors/einsum", jobs=2))
    assert set(psutil.Process().children(recursive=True)) <= before
    return results


@pytest.mark.parametrize(
    ("name", "description", "transient"),
    [
        ("Segfault", "fail at export: the torchscript exporter crashed with SIGSEGV", False),
        ("Hang", "fail at export: the torchscript exporter timed out after 4 s", True),
        ("Hog", "fail at export: the torchscript exporter passed the memory cap of 1 GiB", True),
        ("endless", "fail at run with n=5: ort-cpu timed out after 4 s", True),
        ("c_eager", "invalid with n=3: eager crashed with SIGABRT at n=3", False),
    ],
)
def test_a_lost_worker_is_recorded_with_its_cause(results, name, description, transient):
    assert (results[name].describe(), results[name].transient) == (description, transient)


@pytest.mark.parametrize("name", ["a_exporter", "Afterwards", "b_runtime", "next_graph"])
def test_the_cells_around_it_are_unharmed(results, name):
    assert results[name].status == "pass"


def test_the_search_goes_on_past_a_real_crash_of_onnxruntime(results):
    found = results["einsum"]
    assert (found.verdict, found.message) == ("fail at run", "ort-cpu crashed with SIGFPE")
    assert 0 in found.counterexample.values()
    assert 0 < found.shapes["failed"] < found.shapes["run"]
