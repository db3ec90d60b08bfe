"""`hf:` on real architectures, tiny and with random weights. A plain loop holds each graph to eager."""

import itertools

import numpy as np
import onnxruntime
import pytest
import torch

transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def saved(tmp_path):
    """A model of some class and config, and the name that loads it."""

    def save(kind, **config):
        torch.manual_seed(0)
        model = kind(kind.config_class(**config)).eval()
        model.save_pretrained(tmp_path / "model")
        return model, f"hf:{tmp_path / 'model'}"

    return save


@pytest.fixture
def graph(tmp_path):
    return tmp_path / "graph.onnx"


def wrong_and_refused(model, graph, sizes):
    """The image sizes at which the first output is silently wrong, and those at which the graph raises."""
    session, wrong, refused = onnxruntime.InferenceSession(str(graph)), [], []
    for size in sizes:
        pixels = torch.randn(2, 3, *size, generator=torch.Generator().manual_seed(1))
        expected = model(pixels)[0].detach().numpy()
        try:
            got = session.run(None, {"pixel_values": pixels.numpy()})[0]
        except Exception:
            refused.append(size)
            continue
        if got.shape != expected.shape or not np.allclose(got, expected, 1e-3, 1e-4 * np.abs(expected).max()):
            wrong.append(size)
    return wrong, refused


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_mistral_is_stepped_past_its_sliding_window(command, saved, graph, exporter):
    model, name = saved(
        transformers.MistralForCausalLM,
        vocab_size=64,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        sliding_window=8,
    )
    ran = command(
        name, "--exporter", exporter, "--shapes", 40, "--dim", "new=1..24,past=0..24", "--save", graph
    )
    assert (ran.code, ran.result["status"]) == (0, "pass")
    assert "its own outputs" in ran.out

    session, tokens = onnxruntime.InferenceSession(str(graph)), torch.arange(24)[None] * 7 % 64
    names = [each.name for each in session.get_inputs()]
    cache, logits = [np.zeros((1, 2, 0, 8), np.float32)] * 4, []
    for start, end in itertools.pairwise([0, *range(3, 25)]):
        step = [tokens[:, start:end].numpy(), np.ones((1, end), np.int64), np.arange(start, end)[None]]
        new_logits, *cache = session.run(None, dict(zip(names, [*step, *cache], strict=True)))
        logits.append(new_logits)
    np.testing.assert_allclose(np.concatenate(logits, 1), model(tokens).logits.detach(), atol=1e-5)
    # The window matters at this length, so the graph has not merely ignored it.
    model.config.sliding_window = 24
    assert np.abs(logits[-1][0, -1] - model(tokens).logits[0, -1].detach().numpy()).max() > 1e-3


def test_mobilenet_is_repaired_at_odd_sizes(command, saved, graph):
    model, name = saved(
        transformers.MobileNetV1Model, depth_multiplier=0.125, image_size=32, initializer_range=0.2
    )
    flags = ["--exporter", "torchscript", "--dim", "height=16..48,width=16..48"]
    ran = command(name, *flags, "--out", graph, verb="fix")
    assert (ran.code, ran.result["status"], ran.result["repair"]["status"]) == (0, "mismatch", "repaired")
    assert wrong_and_refused(model, graph, itertools.product(range(16, 49), repeat=2)) == ([], [])


def test_swin_is_never_silently_wrong(command, saved, graph):
    model, name = saved(
        transformers.SwinModel,
        image_size=32,
        patch_size=2,
        embed_dim=8,
        depths=[2, 2],
        num_heads=[1, 2],
        window_size=4,
    )
    flags = ["--exporter", "torchscript", "--dim", "height=20..48,width=20..48"]
    ran = command(name, *flags, "--out", graph, verb="fix")
    wrong, refused = wrong_and_refused(model, graph, itertools.product(range(20, 49), repeat=2))
    assert (wrong, ran.result["repair"]["status"]) == ([], "guarded" if refused else "repaired")
    assert (32, 32) not in refused
