"""`everyshape explain` against the shipped record."""

import io
import re
import subprocess
import sys

import pytest

CONVOLUTION = "ONNX export of convolution for kernel of unknown shape"
PASTES = [
    ("correlation", CONVOLUTION),
    ("correlation", f"\x1b[31mtorch.onnx.errors.SymbolicValueError\x1b[0m: Unsupported: {CONVOLUTION}."),
    ("transpose", "transpose for tensor of unknown rank"),
    ("transpose", "RuntimeError: Unsupported: ONNX export of transpose for tensor\nof unknown rank."),
    ("unknown_rank", "Cannot take the length of shape with unknown rank"),
    (
        "unknown_rank",
        """ValueError: in user code:

    File "C:\\env\\lib\\site-packages\\onnx_tf\\handlers\\backend\\conv_mixin.py", line 30, in conv  *
        x_rank = len(x.get_shape())

    ValueError: Cannot take the length of shape with unknown rank.""",
    ),
    ("floor_shape", "Invalid item in shape: floor(...)"),
    ("floor_shape", "Invalid item in shape: floor(height/2 - 1/2) + 1"),
    (
        "floor_shape",
        "ValueError: Invalid item in shape: floor(ATen_271_o0__d3/4 - 1/4) + 1. Needs to be of int or str.",
    ),
]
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


def first_family(printed):
    found = re.search(r"^(\w+)/\w+$", printed, re.MULTILINE)
    return found[1] if found else printed


@pytest.mark.parametrize(("family", "paste"), PASTES)
def test_the_right_family_comes_first_with_its_versions_and_workaround(everyshape, family, paste):
    code, printed = everyshape("explain", paste)
    assert (code, first_family(printed)) == (0, family)
    first_case = re.split(r"^\w+/\w+$", printed, flags=re.MULTILINE)[1]
    assert re.search(
        r"fails on .*torch \d.*passes on .*Workaround .*def .*verified on .*torch \d", first_case, re.S
    )


def test_a_real_traceback_through_unfoldnd_gives_unfold_without_torch():
    export = [sys.executable, "-c", EXPORT_UNFOLDND]
    traceback = subprocess.run(export, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    assert CONVOLUTION.encode() in traceback
    command = [sys.executable, "-c", WITHOUT_TORCH, "explain", "-"]
    printed = subprocess.run(command, input=traceback, capture_output=True, check=True).stdout.decode()
    assert first_family(printed) == "unfold"
    assert "correlation/" in printed


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "latin-1"])
def test_a_log_in_another_encoding(everyshape, monkeypatch, encoding):
    log = f"C:\\Users\\José> export.py\r\nRuntimeError: Unsupported: {CONVOLUTION}.\r\nDone.\r\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(log.encode(encoding))))
    assert first_family(everyshape("explain", "-")[1]) == "correlation"


@pytest.mark.parametrize(
    "paste",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "ModuleNotFoundError: No module named 'onnx'",
        "RuntimeError",
        "RuntimeError: Unsupported: ONNX export of frobnicate for tensor of unknown rank.",
        "Exporting the operator 'aten::frobnicate' to ONNX opset version 17 is not supported",
    ],
)
def test_no_match_is_said_plainly(everyshape, paste):
    code, printed = everyshape("explain", paste)
    assert code == 0
    assert printed.startswith("No known case matches")
    assert "Workaround" not in printed


def test_a_case_can_be_looked_up_by_its_id(everyshape):
    printed = everyshape("explain", "floor_shape/ceil_by_negation")[1]
    assert "mismatch with batch=1, t=5" in printed
    assert "(length + 3) // 4" in printed


def test_an_empty_text_is_bad_input(everyshape):
    assert everyshape("explain", " ")[0] == 2
