"""`everyshape explain` against the shipped record."""

import dataclasses
import io
import re
import subprocess
import sys

import pytest
from publish.messages import CONVOLUTION, FIRST_LINES, FOUNDING, UNKNOWN

EXPORT_UNFOLDND = """
import io, torch, unfoldNd
torch.onnx.export(
    unfoldNd.UnfoldNd(3), (torch.ones(2, 4, 9),), io.BytesIO(),
    dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "batch", 2: "frames"}},
)
"""
WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "onnx", "onnxruntime", "tensorflow"]))
from everyshape.cli import main
sys.exit(main())
"""


def first_case(printed):
    found = re.search(r"^\w+/[\w.]+$", printed, re.MULTILINE)
    return found[0] if found else printed


@pytest.mark.parametrize(("family", "paste"), FOUNDING)
def test_the_right_family_comes_first_with_its_versions_and_workaround(knowledge, family, paste):
    printed = knowledge.explain(paste)
    assert first_case(printed).startswith(f"{family}/")
    assert re.search(
        r"fails on .*torch \d.*passes on .*Workaround .*def .*verified on .*torch \d", printed, re.S
    )


@pytest.mark.parametrize(("paste", "cause"), FIRST_LINES)
def test_a_message_gets_its_cause_in_the_first_lines_of_a_short_answer(knowledge, paste, cause):
    lines = knowledge.explain(paste).splitlines()
    assert cause in " ".join(" ".join(lines[:5]).split())
    assert len(lines) < 50


def test_a_generic_message_gets_the_usual_causes_and_the_command_that_tells_which(knowledge):
    printed = knowledge.explain(
        "Non concat axis dimensions must match: Axis 3 has mismatched dimensions of 27 and 28"
    )
    assert "The usual causes" in printed
    assert "everyshape check export.py" in printed
    assert "Workaround" not in printed


@pytest.mark.parametrize(
    ("operator", "case"),
    [
        ("aten::linalg_inv", "op/linalg.inv"),
        ("aten::col2im", "reshape/fold_patches"),
        ("aten::tril", "attention/triangle_of_small_type"),
        ("aten::grid_sampler", "op/nn.functional.grid_sample"),
    ],
)
def test_an_unsupported_operator_leads_to_its_own_case(knowledge, operator, case):
    printed = knowledge.explain(
        f"Exporting the operator '{operator}' to ONNX opset version 13 is not supported"
    )
    assert first_case(printed) == case


def test_an_operator_that_no_case_has_gets_no_case(knowledge):
    printed = knowledge.explain(
        "Exporting the operator 'aten::frobnicate' to ONNX opset version 17 is not supported"
    )
    assert printed.startswith("The exporter has no translation of `frobnicate`")
    assert "fails on" not in printed


def test_a_real_traceback_through_unfoldnd_gives_unfold_without_torch():
    export = [sys.executable, "-c", EXPORT_UNFOLDND]
    traceback = subprocess.run(export, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    assert CONVOLUTION.encode() in traceback
    command = [sys.executable, "-c", WITHOUT_TORCH, "explain", "-"]
    printed = subprocess.run(command, input=traceback, capture_output=True, check=True).stdout.decode()
    assert first_case(printed) == "unfold/unfoldnd_package"
    assert "correlation/" in printed


def test_the_causes_that_no_case_can_show_are_those_of_the_real_errors(knowledge):
    import onnxruntime
    import torch

    class Boxed(torch.nn.Module):
        def forward(self, x):
            return dataclasses.make_dataclass("Box", ["y"])(x + 1)

    graph = io.BytesIO()
    with pytest.raises(RuntimeError) as boxed:
        torch.onnx.export(Boxed(), (torch.ones(1, 2),), graph, dynamo=False)
    assert "custom object" in knowledge.explain(str(boxed.value))
    torch.onnx.export(torch.nn.ReLU(), (torch.ones(1, 2),), graph, dynamo=False, input_names=["x"])
    with pytest.raises(Exception, match="ONNXRuntimeError") as fixed:
        onnxruntime.InferenceSession(graph.getvalue()).run(None, {"x": torch.ones(8, 2).numpy()})
    assert "never declared dynamic" in knowledge.explain(str(fixed.value))


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (
            "torch.onnx.export(model, example, 'm.onnx', example_outputs=example, dynamo=False)",
            "leave those out",
        ),
        ("torch.onnx.export(model, example, 'm.onnx', True, False)", "by name"),
        ("torch.onnx.dynamo_export(model, *example)", "dynamo=True"),
        ("import torch.onnx.symbolic_registry", "register_custom_op_symbolic"),
        ("from onnx import optimizer", "package of its own"),
        ("torch.save(model, 'm.pt'); torch.load('m.pt')", "state_dict"),
    ],
)
def test_the_real_errors_of_an_old_script_on_this_torch(knowledge, tmp_path, monkeypatch, code, advice):
    import torch

    monkeypatch.chdir(tmp_path)
    with pytest.raises(Exception) as raised:  # noqa: PT011
        exec(code, {"torch": torch, "model": torch.nn.ReLU(), "example": (torch.ones(2),)})
    assert advice in " ".join(knowledge.explain(raised.exconly()).split())


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "latin-1"])
def test_a_log_file_in_another_encoding(everyshape, tmp_path, encoding):
    log = f"C:\\Users\\José> export.py\r\nRuntimeError: Unsupported: {CONVOLUTION}.\r\nDone.\r\n"
    (tmp_path / "error.log").write_bytes(log.encode(encoding))
    assert first_case(everyshape("explain", tmp_path / "error.log")[1]).startswith("correlation/")


def test_a_log_that_is_not_there_is_bad_input(everyshape, tmp_path):
    code, printed = everyshape("explain", tmp_path / "error.log")
    assert (code, "cannot read" in printed, "error.log" in printed) == (2, True, True)


@pytest.mark.parametrize("paste", UNKNOWN)
def test_no_match_is_said_plainly(knowledge, paste):
    assert knowledge.explain(paste).startswith("No known case matches")


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("nn.AdaptiveAvgPool2d", "op/nn.functional.adaptive_avg_pool2d"),
        ("torch.nn.MultiheadAttention", "attention/multihead_module"),
        ("aten::cumprod", "op/cumprod"),
        ("SwinModel", "model/swin"),
        ("torch.log", "op/log"),
    ],
)
def test_a_name_leads_to_its_own_case_first(knowledge, name, case):
    assert first_case(knowledge.explain(name)) == case


def test_a_fault_that_needs_an_empty_mask_row_is_an_exception_at_however_many_shapes(knowledge):
    printed = " ".join(knowledge.explain("F.scaled_dot_product_attention").split())
    assert re.search(r"sdpa_padding_mask dynamo@18 Safe except when a row of `\w+` is empty", printed)


def test_errors_at_tiny_sizes_do_not_hide_that_usual_sizes_are_silently_wrong(knowledge):
    # FocalNet's graph raises only below a side of 32, which is most of its picture.
    printed = " ".join(knowledge.explain("FocalNetModel").split())
    assert "it is silently wrong or raises an error" in printed
    assert "mostly raises" not in printed
    assert "mostly raises" in " ".join(knowledge.explain("torch.repeat_interleave").split())


def test_a_case_can_be_looked_up_by_its_id(everyshape):
    printed = everyshape("explain", "floor_shape/ceil_by_negation")[1]
    assert "mismatch with batch=1, t=5" in printed
    assert "(length + 3) // 4" in printed


def test_an_empty_text_is_bad_input(everyshape):
    assert everyshape("explain", " ")[0] == 2
