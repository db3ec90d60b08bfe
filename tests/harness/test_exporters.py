import onnx
import pytest
from harness.support import OWN_CASES, Command, by_name, cells_of, run_cases

from everyshape.run.session import ProblemSession
from everyshape.scheduler.runner import Runner

PLANTED = OWN_CASES / "planted"
PLAIN_EXPORT = """
import runpy, sys, torch
build = runpy.run_path(sys.argv[1])["Model"]
torch.manual_seed(0)
shapes = ({2: torch.export.Dim("t", min=2, max=20)},)
torch.onnx.export(
    build().eval(), (torch.randn(2, 2, 7),), "plain.onnx",
    input_names=["x"], dynamic_shapes=shapes, opset_version=18, dynamo=True,
)
"""


def test_dynamo_is_silently_wrong_about_a_negative_floor_division(workspace):
    original = cells_of(workspace, "floor_shape/ceil_by_negation", exporter=["dynamo"])[:1]
    (found,) = Runner(workspace, cache=False).run(original)
    assert (found.status, found.counterexample) == ("mismatch", {"batch": 1, "t": 5})


def test_an_export_error_is_reduced_to_its_root_cause(workspace):
    (found,) = run_cases(workspace, PLANTED / "branch_on_data.py", exporter=["dynamo"])
    assert found.verdict == "fail at export"
    assert found.message.startswith("GuardOnDataDependentSymNode: Could not guard on data-dependent")
    assert "\n" not in found.message
    assert str(PLANTED) not in found.message


def test_a_graph_at_another_opset_than_was_asked_fails(workspace):
    (found,) = run_cases(workspace, PLANTED / "many_operators.py", exporter=["dynamo"], opset=[11])
    assert found.describe() == "fail at export: asked for opset 11, and the graph came out at 18"


def test_dynamo_axes_takes_a_module_that_needs_the_adapter(workspace):
    (found,) = run_cases(workspace, PLANTED / "even_sizes.py", exporter=["dynamo-axes"])
    assert found.status == "pass"


@pytest.mark.slow
def test_sharing_the_operator_registry_gives_the_graph_of_the_plain_call(workspace, tmp_path):
    (cell,) = cells_of(workspace, PLANTED / "many_operators.py", exporter=["dynamo"])
    with ProblemSession(workspace) as session, session.run(cell) as run:
        ours = onnx.load(run.graph.path)
    plain = Command("-c", PLAIN_EXPORT, PLANTED / "many_operators.py", cwd=tmp_path).finish()
    assert plain.code == 0, plain.output
    theirs = onnx.load(tmp_path / "plain.onnx")
    for node in [*ours.graph.node, *theirs.graph.node]:
        # Stack traces and class names, which say where the module was imported from.
        node.ClearField("metadata_props")
    assert run.result.status == "pass"
    assert len(ours.graph.node) > 6
    assert ours == theirs


def test_an_old_torch_runs_in_its_own_stack(workspace):
    results = by_name(run_cases(workspace, "unfold/one_hot_kernel", torch=["1.12"]))
    assert results["one_hot_kernel"].verdict == "fail at export"
    assert "convolution for kernel of unknown shape" in results["one_hot_kernel"].message
    assert results["KernelInInit"].status == "pass"
    assert results["KernelInInit"].versions["torch"] == "1.12.1"


def test_an_old_torch_is_tried_with_zeros_unless_its_graph_breaks_ties(workspace):
    cases = ["arithmetic/truncating_division", "control_flow/equal_as_a_bool", PLANTED / "sorted_places.py"]
    results = by_name(run_cases(workspace, *cases, torch=["1.12"]))
    assert results["truncating_division"].status == results["equal_as_a_bool"].status == "mismatch"
    assert results["equal_as_a_bool"].counterexample == {"n": 1}
    assert results["sorted_places"].status == "pass"


@pytest.mark.parametrize(
    ("case", "status"),
    [
        (PLANTED / "norms_in_a_row.py", "pass"),
        ("normalization/batch_norm_batch_statistics", "pass"),
        ("reduction/long_sums", "pass"),
        ("reduction/softmax_in_a_wider_dtype", "mismatch"),
    ],
)
def test_an_old_torch_tells_the_rounding_of_equal_values_from_a_fault(workspace, case, status):
    original = cells_of(workspace, case, torch=["1.12"])[:1]
    assert Runner(workspace, cache=False).run(original)[0].status == status


def test_an_export_error_stands_when_its_node_is_gone(workspace):
    found = run_cases(workspace, "reshape/repeat_interleave_flat", torch=["1.12"], opset=[13])[0]
    assert found.describe().startswith("fail at export: TypeError: z_()")


def test_an_exporter_that_a_torch_lacks_is_skipped(workspace):
    (found,) = run_cases(workspace, PLANTED / "only_nan.py", torch=["1.12"], exporter=["dynamo"])
    assert found.describe() == "skip: the dynamo exporter needs torch 2.5 or later"


@pytest.mark.slow
def test_noise_in_float16_is_measured_on_a_torch_with_few_kernels_for_it(workspace):
    results = by_name(run_cases(workspace, "sizes/arange_float16", torch=["2.0"]))
    assert results["arange_float16"].verdict == "fail at load"
    assert results["CountThenCast"].status == "pass"


@pytest.mark.slow
def test_the_oldest_torch_exports_what_later_ones_cannot(workspace):
    assert run_cases(workspace, "unfold/one_hot_kernel", torch=["1.8"])[0].status == "pass"
