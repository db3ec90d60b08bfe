"""The commands in the examples' docstrings, on pretrained models. They need the `models` dependency group."""

import onnxruntime
import pytest
import torch

pytestmark = pytest.mark.slow


def test_minilm_passes_under_torchscript_and_dynamo_loses_the_fully_masked_row(example):
    ran = example("minilm.py")
    torchscript, dynamo = ran.results
    assert (ran.code, torchscript["status"], dynamo["status"]) == (1, "pass", "mismatch")
    assert dynamo["replay"]["masks"] == {"attention_mask": ["empty"]}
    assert dynamo["difference"]["output"] == "last_hidden_state"


def test_dinov2_passes_when_exported_off_its_native_size(example):
    ran = example("dinov2.py", "--exporter", "torchscript")
    assert [(r["status"], r["notes"]) for r in ran.results] == [("pass", [])] * 2


def test_dinov2_loses_its_dims_when_exported_at_its_native_size(example):
    ran = example("dinov2.py", replacing=("h=56,w=70", "h=518,w=518"))
    assert (ran.code, ran.result["status"], ran.result["stage"]) == (1, "fail", "run")
    assert "h became fixed at 518" in ran.out
    assert "w became fixed at 518" in ran.out


def test_distilgpt2_passes_with_its_cache_as_a_tensor(example):
    ran = example("distilgpt2.py")
    assert [result["status"] for result in ran.results] == ["pass", "pass"]


def test_minilm_is_repaired_under_dynamo_for_the_fully_masked_row(example, tmp_path):
    from transformers import AutoModel

    ran = example("minilm.py", "--exporter", "dynamo", "--out", tmp_path / "fixed.onnx", verb="fix")
    assert (ran.code, ran.result["repair"]["status"]) == (0, "repaired")
    ids, mask = (
        torch.arange(1000, 1021).reshape(3, 7),
        (torch.arange(7) < torch.tensor([[7], [0], [3]])).long(),
    )
    session = onnxruntime.InferenceSession(str(tmp_path / "fixed.onnx"))
    got = session.run(None, {"input_ids": ids.numpy(), "attention_mask": mask.numpy()})[0]
    expected = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")(ids, mask)[0]
    torch.testing.assert_close(torch.from_numpy(got), expected, atol=1e-4, rtol=0)
