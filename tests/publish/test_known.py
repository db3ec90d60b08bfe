"""When a message or a finding counts as a known one. The messages are worded as the libraries word them."""

import dataclasses

import pytest
from publish.made_up import blame, record, result

from everyshape.api.explain import known_like
from everyshape.diagnose.known import match_finding, match_text
from everyshape.report.explanation import advice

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
        result("a/crash", "fail", stage="run", message="ort-cpu crashed with SIGFPE"),
        result("a/divide", "mismatch", message=SHAPES, blame=blame("Div"), operation="floor_divide of sizes"),
        result("a/add", "mismatch", message=SHAPES, blame=blame("Add")),
        result("a/frozen", "mismatch", message=SHAPES, blame=blame("Resize", "capture")),
        result("a/slow", "fail", message="the exporter timed out after 300 s", transient=True),
    ]
}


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
            ["a/reshape"],
        ),
        ("k argument [100] should not be greater than specified axis dim value [37]", ["a/topk"]),
        (OPSET.format("cumprod", 11) + ". Please feel free to request support", ["a/cumprod"]),
        (OPSET.format("fft_rfft2", 20), ["a/rfft2"]),
        (OPSET.format("fft_irfft2", 17), []),
        (OPSET.format("col2im", 17), ["a/fold"]),
        ("No ONNX function found for <function _sym_sqrt at 0x7f3a9c0e5b20>.", ["a/root"]),
        ("No ONNX function found for <OpOverload(op='aten.histc', overload='default')>.", []),
        ("aten::cumprod", ["a/cumprod"]),
        ("Div", ["a/divide"]),
        (SHAPES, []),
        ("the exporter timed out after 300 s", []),
    ],
)
def test_a_pasted_text(text, cases):
    assert [m.case for m in match_text(text, RESULTS.values()) if m.how != "similar"] == cases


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
    assert [match.case for match in match_finding(finding, RESULTS.values())] == cases


def test_advice_has_the_code_of_the_workaround_that_passes(tmp_path):
    case = "floor_shape/ceil_by_negation"
    known = dataclasses.replace(RESULTS["a/divide"], case=case)
    record(tmp_path, known, result(case, variant="NonNegativeDividend"))
    text = advice(known_like([like("a/divide")], tmp_path)[0])
    assert text.startswith(f"A known case has the same operator to blame, Div.\n\n{case}\n")
    assert "blocks = (length + 3) // 4" in text
