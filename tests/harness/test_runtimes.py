import ctypes.util
import dataclasses

import pytest
from harness.support import OWN_CASES, by_name, run_cases

from everyshape.engine.workspace import Workspace
from everyshape.options import Options
from everyshape.results.record import Record, update_record
from everyshape.spec.errors import InputError
from everyshape.stacks.catalog import RUNTIMES, find_runtime

PLANTED = OWN_CASES / "planted"
without_gpu = pytest.mark.skipif(
    bool(ctypes.util.find_library("cuda")), reason="this machine has a GPU driver"
)


def test_onnx_tf_cannot_save_a_graph_of_unknown_rank(workspace):
    original, *workarounds = run_cases(workspace, "unknown_rank/squeeze_before_conv", runtime=["onnx-tf"])
    assert (original.opset, original.verdict) == (12, "fail at load")
    assert "Cannot take the length of shape with unknown rank" in original.message
    assert {result.status for result in workarounds} == {"pass"}
    assert "tensorflow 2.15" in original.versions["runtime"]


@pytest.mark.slow
def test_onnx_tf_judges_a_recurrent_graph_the_same_after_another(workspace):
    first, again = (run_cases(workspace, "recurrent/bilstm_tagger", runtime=["onnx-tf"])[0] for _ in range(2))
    assert first.status == "mismatch"
    assert (again.status, again.counterexample) == (first.status, first.counterexample)


def test_the_reference_evaluator_is_held_to_eager(workspace):
    results = by_name(run_cases(workspace, PLANTED / "affine.py", runtime=["onnx-reference"]))
    assert results["affine"].status == "pass"
    assert results["altered_constant"].status == "mismatch"


def test_inferred_dims_are_evaluated_against_the_real_ones(workspace):
    names = ["transpose/traced_batch_loop", "indexing/boolean_mask", "floor_shape/strided_size_formula"]
    results = by_name(run_cases(workspace, *names, runtime=["ort-shape-infer"]))
    assert results["traced_batch_loop"].message == "output 0 is inferred as (2, 4, 3); eager has (1, 4, 3)"
    assert (results["strided_size_formula"].status, results["strided_size_formula"].notes) == ("pass", [])
    assert "not inferred, so not checked" in results["boolean_mask"].notes[0]


@without_gpu
def test_cuda_without_a_gpu_is_a_skip_with_the_reason(workspace):
    (found,) = run_cases(workspace, PLANTED / "cancelling_sum.py", runtime=["ort-cuda"])
    assert found.status == "skip"
    assert "no usable" in found.message


@pytest.mark.slow
def test_a_provider_records_its_share_of_the_nodes(workspace):
    results = by_name(run_cases(workspace, PLANTED / "affine.py", runtime=["ort-openvino"]))
    assert (results["affine"].status, results["affine"].provider_share) == ("pass", 1.0)
    assert results["altered_constant"].status == "mismatch"


@pytest.mark.slow
@without_gpu
def test_a_silent_fall_back_to_the_cpu_is_a_skip(monkeypatch):
    real = RUNTIMES["ort-openvino"]
    on_gpu = dataclasses.replace(real, options={**real.options, "provider_options": {"device_type": "GPU"}})
    monkeypatch.setitem(RUNTIMES, real.name, on_gpu)
    with Workspace(Options(diagnose=False)) as workspace:
        (found,) = run_cases(workspace, PLANTED / "cancelling_sum.py", runtime=[real.name])
    assert found.status == "skip"
    assert "fell back to the CPU" in found.message


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["openvino", "opencv"])
def test_another_runtime_computes_in_float32_and_reports_its_errors(workspace, runtime):
    results = by_name(run_cases(workspace, PLANTED / "affine.py", "indexing/topk_at_most", runtime=[runtime]))
    assert results["affine"].status == "pass"
    assert results["altered_constant"].status == "mismatch"
    assert results["topk_at_most"].verdict == "fail at run"


@pytest.mark.slow
def test_ortmodule_stumbles_over_a_floor_in_a_shape(workspace):
    results = by_name(run_cases(workspace, "floor_shape/pooled_resize", runtime=["ortmodule"]))
    assert results["pooled_resize"].status == "fail"
    assert "Invalid item in shape: floor(" in results["pooled_resize"].message
    assert results["BroadcastMean"].status == "pass"
    # Its forward pass is right, so only the comparison of gradients can tell.
    assert results["BroadcastPooled"].difference["output"] == "gradient of x"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("ort-cpu@new", "like ort-cpu@1.20"), ("ort-cpu@1.2", "too old"), ("onnx-tf@1.9", "one version only")],
)
def test_a_version_that_cannot_be_built_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        find_runtime(name)


def test_a_target_carries_the_version_of_its_runtime(workspace, tmp_path):
    results = run_cases(workspace, "pooling/max_ceil_padded", runtime=["ort-cpu@1.20", "ort-cpu"])
    old, current = results[:2]
    assert (old.target.runtime_version, old.versions["runtime"]) == ("1.20", "onnxruntime 1.20.1")
    assert (current.target.runtime_version, current.versions["runtime"]) == (None, "onnxruntime 1.32.0")
    assert (old.status, current.status) == ("mismatch", "pass")
    update_record(tmp_path, results)
    assert Record(tmp_path)[old.key] == dataclasses.replace(old, reach={})
