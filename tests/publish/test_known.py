"""When a message or a finding counts as a known one. The messages are worded as the libraries word them."""

import dataclasses

import pytest
from publish.made_up import blame, record, result

from everyshape.atlas.catalog import FAMILIES, atlas_ids, calls_of
from everyshape.registry import case_files
from everyshape.results.record import Record
from everyshape.sources.shipped import REPORTS
from everyshape.table.explain import Knowledge
from everyshape.table.known_errors import KnownErrors, with_same_error, with_same_fault, written_kinds

RESHAPE = (
    "Fail: Error in Reshape node. Name:'/Reshape' Status Message: The input tensor cannot be reshaped to "
    "the requested shape. Input shape:{1,3,4}, requested shape:{1,1,2,4}"
)
TOPK = (
    "Fail: Error in TopK node. Name:'/model/TopK' Status Message: k argument [10] should not be greater "
    "than specified axis dim value [1]"
)
OPSET = (
    "UnsupportedOperatorError: Exporting the operator 'aten::{}' to ONNX opset version {} is not supported"
)
SHAPES = "output 0 has shape (1, 4, 4); eager has (1, 8, 4)"
RESULTS = {
    r.case: r
    for r in [
        result("a/reshape", "fail", stage="run", message=RESHAPE, blame=blame("Reshape", "capture")),
        result("a/topk", "fail", stage="run", message=TOPK),
        result("a/cumprod", "fail", message=OPSET.format("cumprod", 17)),
        result("a/rfft2", "fail", message=OPSET.format("fft_rfft2", 17)),
        result(
            "a/fold", "fail", message="RuntimeError: Exporting the operator col2im to ONNX opset version 13"
        ),
        result(
            "a/root",
            "fail",
            message="DispatchError: No ONNX function found for <function _sym_sqrt at 0x...>.",
        ),
        result("a/rare", "fail", message="ValueError: 12 was meant to be some other sort of thing"),
        result("a/crash", "fail", stage="run", message="ort-cpu crashed with SIGFPE"),
        result("a/divide", "mismatch", message=SHAPES, blame=blame("Div"), operation="floor_divide of sizes"),
        result("a/add", "mismatch", message=SHAPES, blame=blame("Add")),
        result("a/frozen", "mismatch", message=SHAPES, blame=blame("Resize", "capture")),
        result("a/slow", "fail", message="the exporter timed out after 300 s", transient=True),
    ]
}
ERRORS = KnownErrors(RESULTS.values(), [], {})


def like(case, **changes):
    return dataclasses.replace(RESULTS[case], case="model.py:Net", **changes)


@pytest.mark.parametrize(
    ("text", "cases"),
    [
        (
            "onnxruntime.capi.onnxruntime_pybind11_state.RuntimeException: [ONNXRuntimeError] : 6 : "
            "RUNTIME_EXCEPTION : Non-zero status code returned while running Reshape node. "
            "Name:'/encoder/layer.3/Reshape_12' Status Message: /src/core/reshape_helper.h:45 "
            "onnxruntime::ReshapeHelper::ReshapeHelper(const onnxruntime::TensorShape&, bool) The input tensor "
            "cannot be reshaped to the requested shape. Input shape:{7,512}, requested shape:{16,8,64}",
            [],
        ),
        ("k argument [100] should not be greater than specified axis dim value [37]", ["a/topk"]),
        (OPSET.format("cumprod", 11) + ". Please feel free to request support", ["a/cumprod"]),
        (OPSET.format("fft_rfft2", 20), ["a/rfft2"]),
        (OPSET.format("fft_irfft2", 17), []),
        (OPSET.format("col2im", 17), ["a/fold"]),
        ("No ONNX function found for <function _sym_sqrt at 0x7f3a9c0e5b20>.", ["a/root"]),
        ("No ONNX function found for <OpOverload(op='aten.histc', overload='default')>.", []),
        ("ValueError: 'b' was meant to be some other sort of thing, in /home/me/x.py:3", ["a/rare"]),
        (SHAPES, []),
        ("the exporter timed out after 300 s", []),
    ],
)
def test_a_pasted_text(text, cases):
    understood = ERRORS.understand(text)
    assert [each.case for each in (understood.instances if understood else [])] == cases


@pytest.mark.parametrize(
    ("finding", "cases"),
    [
        (like("a/cumprod", torch="2.6.0"), ["a/cumprod"]),
        (like("a/topk", message=TOPK.replace("/model/TopK", "TopK_7").replace("10", "300")), ["a/topk"]),
        (like("a/divide", message="output 0 differs by up to 3"), ["a/divide"]),
        (like("a/reshape", blame=blame("Div"), operation="floor_divide of sizes"), ["a/divide"]),
        (like("a/divide", operation="atan2"), []),
        (like("a/divide", operation=None), []),
        (like("a/reshape"), []),
        (like("a/crash"), []),
        (like("a/add"), []),
        (like("a/frozen"), []),
        (like("a/divide", blame=None), []),
        (like("a/divide", blame=blame("Div", "runtime")), []),
        (like("a/divide", exporter="dynamo"), []),
        (like("a/divide", runtime="openvino"), []),
    ],
)
def test_a_finding_matches_only_where_it_points_at_a_cause(finding, cases):
    same = with_same_error(finding, ERRORS) or with_same_fault(finding, RESULTS.values())
    assert [each.case for each in same] == cases


def test_advice_has_the_code_of_the_workaround_that_passes(tmp_path):
    case = "floor_shape/ceil_by_negation"
    known = dataclasses.replace(RESULTS["a/divide"], case=case)
    record(tmp_path, known, result(case, variant="NonNegativeDividend"))
    (text,) = Knowledge(tmp_path).advice([like("a/divide")])
    assert text.startswith(f"A known case has the same operator to blame, Div.\n\n{case}\n")
    assert "blocks = (length + 3) // 4" in text


def test_each_cause_names_a_case_that_has_a_fault_or_shows_the_way_around_one():
    named = {cause.case for kind in written_kinds() for cause in kind.causes if cause.case}
    assert named - {finding.case for finding in Record(REPORTS).findings()} == set()


def test_a_kind_with_no_causes_of_its_own_has_recorded_cases(knowledge):
    assert [
        kind.name
        for kind in written_kinds()
        if not (kind.causes or knowledge.errors.instances.get(kind.name))
    ] == []


def test_what_each_shipped_case_calls_is_recorded():
    """`python -m atlas.derive called CASE` records it. Some operators are attributes, or do nothing."""
    cases = [*case_files(), *atlas_ids(FAMILIES[1])]
    assert [case for case in cases if not calls_of(case)["aten"]] == []
