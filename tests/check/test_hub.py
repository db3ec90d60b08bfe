"""`hf:` on real architectures, tiny and with random weights. A plain loop holds each graph to eager."""

import itertools
import json
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore")

TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {**TOWER, "vocab_size": 64, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
IMAGE = {**TOWER, "image_size": 16, "patch_size": 8}
CONFIGS = {
    "BertModel": TEXT,
    "LlamaForCausalLM": {**TEXT, "tie_word_embeddings": True},
    "MambaForCausalLM": {"hidden_size": 16, "num_hidden_layers": 1, "vocab_size": 64},
    "T5ForConditionalGeneration": {"vocab_size": 64, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1},
    "Dinov2Model": IMAGE,
    "VideoMAEModel": {**IMAGE, "num_frames": 2},
    "CLIPModel": {"text_config": TEXT, "vision_config": IMAGE},
    "SiglipModel": {"text_config": TEXT, "vision_config": IMAGE},
    "PatchTSTModel": {"d_model": 16, "num_hidden_layers": 1},
    "Wav2Vec2Model": {
        **TOWER,
        "conv_dim": [8],
        "conv_stride": [200],
        "conv_kernel": [200],
        "num_conv_pos_embeddings": 4,
    },
}
FEW = ["--exporter", "torchscript", "--shapes", 8, "--no-diagnose"]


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
def folder(tmp_path):
    """Save a tiny model, less the weights with `without` in their names, and then change its config.json."""

    def save(kind="BertModel", name="model", without=None, **changes):
        torch.manual_seed(0)
        made, path = getattr(transformers, kind), tmp_path / name
        made(made.config_class(**CONFIGS[kind])).save_pretrained(path)
        if without:
            weights = safetensors.torch.load((path / "model.safetensors").read_bytes())
            kept = {key: weight for key, weight in weights.items() if without not in key}
            assert len(kept) < len(weights)
            safetensors.torch.save_file(kept, path / "model.safetensors", {"format": "pt"})
        config = path / "config.json"
        config.write_text(json.dumps({**json.loads(config.read_text()), **changes}))
        return path

    return save


def plant(file):
    """Write code that leaves a file when it is run, and give that file's path."""
    file.parent.mkdir(exist_ok=True)
    mark = file.with_suffix(".ran")
    file.write_text(f"open({str(mark)!r}, 'w').close()\n\ndef generate(model): pass\n")
    return mark


def assert_refused(ran, *phrases):
    ran.assert_refused(*phrases)
    assert ran.err.splitlines()[-1].startswith("everyshape: error:")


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_mobilenet_is_repaired_at_odd_sizes(command, saved, graph):
    model, name = saved(
        transformers.MobileNetV1Model, depth_multiplier=0.125, image_size=32, initializer_range=0.2
    )
    flags = ["--exporter", "torchscript", "--dim", "height=16..48,width=16..48"]
    ran = command(name, *flags, "--out", graph, verb="fix")
    assert (ran.code, ran.result["status"], ran.result["repair"]["status"]) == (0, "mismatch", "repaired")
    assert wrong_and_refused(model, graph, itertools.product(range(16, 49), repeat=2)) == ([], [])


@pytest.mark.slow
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


@pytest.mark.usefixtures("warm")
class TestQuickly:
    def test_remote_code_is_refused_and_not_run(self, command, folder):
        path = folder(auto_map={"AutoModel": "own.BertModel"})
        mark = plant(path / "own.py")
        assert_refused(command(f"hf:{path}", *FEW), "remote code", "own.BertModel", "script")
        assert not mark.exists()

    def test_a_checkpoint_without_its_pooler_is_refused(self, command, folder):
        assert_refused(command(f"hf:{folder(without='pooler')}", *FEW), "lacks pooler.dense.bias")

    def test_two_towers_have_a_batch_each(self, command, folder):
        ran = command(f"hf:{folder('SiglipModel', 'siglip@2')}", *FEW)
        assert (ran.code, "pixel_values=float32[images,3,16,16]" in ran.out) == (0, True)

    def test_a_revision_needs_a_name_on_the_hub(self, command, tmp_path):
        assert_refused(command(f"hf:{tmp_path}@v1"), "is a folder, which has no revisions")
        assert_refused(command("hf:owner/model@"), "@REVISION")


@pytest.mark.slow
@pytest.mark.usefixtures("warm")
class TestCheckpoints:
    @pytest.mark.parametrize(
        ("how", "phrase"),
        [
            ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "own.Config in auto_map"),
            ({"kind": "CLIPModel", "text_config": {"auto_map": {"AutoModel": "own.Text"}}}, "own.Text"),
            ({"attn_implementation": "owner/kernel"}, "owner/kernel in attn_implementation"),
            ({"architectures": ["OwnModel"]}, "is a OwnModel"),
            ({"architectures": ["BertForSequenceClassification"]}, "lacks classifier.bias"),
            ({"kind": "LlamaForCausalLM", "tie_word_embeddings": False}, "lacks lm_head.weight"),
            ({"kind": "LlamaForCausalLM", "without": "embed_tokens"}, "embed_tokens.weight"),
            ({"vocab_size": 65}, "other shapes than its config.json gives for embeddings.word_embeddings"),
            ({"kind": "VideoMAEModel"}, "no example call can be made for the VideoMAEModel"),
            ({"kind": "PatchTSTModel"}, "past_values is no text, image or sound): export it in a script"),
        ],
    )
    def test_what_cannot_be_built_or_called_is_refused(self, command, folder, how, phrase):
        assert_refused(command(f"hf:{folder(**how)}", *FEW), phrase)

    def test_a_folder_without_weights_of_its_own_is_refused(self, command, folder):
        path = folder()
        (path / "model.safetensors").rename(path / "adapter_model.safetensors")
        assert_refused(command(f"hf:{path}", *FEW), "model.safetensors")
        (path / "config.json").unlink()
        assert_refused(command(f"hf:{path}", *FEW), "config.json")
        (path / "adapter_config.json").write_text("{}")
        assert_refused(command(f"hf:{path}", *FEW), "PEFT adapter")

    def test_a_graph_is_held_only_to_a_whole_model_that_it_fits(self, command, folder, graph):
        assert command(f"hf:{folder()}", *FEW, "--save", graph).code == 0
        lacking = f"hf:{folder(name='lacking', without='LayerNorm')}"
        assert_refused(command(graph, "--against", lacking), "lacks embeddings.LayerNorm.bias")
        towers = f"hf:{folder('CLIPModel', 'towers')}"
        assert_refused(command(towers, "--onnx", graph), "takes only input_ids", "one tower in a script")

    @pytest.mark.parametrize(
        "how",
        [
            {"kind": "Wav2Vec2Model", "without": "masked_spec_embed"},
            {"kind": "LlamaForCausalLM", "auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}},
            {"kind": "CLIPModel"},
        ],
    )
    def test_a_sound_checkpoint_passes(self, command, folder, how):
        assert command(f"hf:{folder(**how)}", *FEW).code == 0

    def test_ids_span_the_vocabulary_though_positions_and_token_types_follow_from_them(self, command, saved):
        sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "num_hidden_layers": 1}
        _, name = saved(transformers.RobertaModel, vocab_size=700, type_vocab_size=1, **sizes)
        assert "input_ids=int64[batch,length]:0..699" in command(name, *FEW).out

    def test_a_decoder_without_a_key_value_cache_gets_whole_texts(self, command, folder):
        ran = command(f"hf:{folder('MambaForCausalLM')}", *FEW, "--dim", "length=1..12")
        assert ("input_ids=int64[batch,length]" in ran.out, "past" in ran.out) == (True, False)


@pytest.mark.slow
def test_a_revision_is_what_is_loaded_and_reproduced(command, folder, tmp_path, monkeypatch):
    """The hub's cache has two revisions, of which only the tagged one is whole."""
    repository = "hub/models--owner--model"
    (tmp_path / repository / "refs").mkdir(parents=True)
    for revision, commit, without in [("main", "a" * 40, "pooler"), ("v1", "b" * 40, None)]:
        folder(name=f"{repository}/snapshots/{commit}", without=without)
        (tmp_path / repository / "refs" / revision).write_text(commit)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert_refused(command("hf:owner/model", *FEW), "lacks pooler")
    # No export is as exact as this, so there is a finding to reproduce.
    flags = ["--exporter", "torchscript", "--shapes", 4, "--atol", 1e-30, "--diagnose-time", 1]
    ran = command("hf:owner/model@v1", *flags)
    assert (ran.code, ran.replay[0]) == (1, "hf:owner/model@v1")
    reproducer = Path(re.search(r"reproducer +(\S+)", ran.out)[1])
    again = subprocess.run(
        [sys.executable, "reproduce.py"], cwd=reproducer, capture_output=True, text=True, check=False
    )
    assert (bool(again.stdout), "Traceback" in again.stderr) == (True, False)
    assert "owner/model@v1" in (reproducer / "reproduce.py").read_text()


@pytest.fixture(scope="module")
def transformers_4(tmp_path_factory):
    """An interpreter with this one's packages behind an older transformers."""
    home = tmp_path_factory.mktemp("transformers-4")
    venv.create(home)
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    older = ["transformers==4.55.4", "tokenizers==0.21.4", "huggingface_hub==0.36.2", "kernels==0.9.0"]
    needed = ["requests", "urllib3", "idna", "charset_normalizer", "certifi"]
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", paths["purelib"]]
    subprocess.run([*install, *older, *needed], check=True)
    Path(paths["purelib"], "behind.pth").write_text(sysconfig.get_path("purelib"))
    return Path(paths["scripts"], "python")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "inputs"),
    [
        ("BertModel", "input_ids=int64[batch,length]"),
        ("LlamaForCausalLM", "past_key_values=float32[batch,2,past,8]"),
        ("T5ForConditionalGeneration", "float32[batch,8,past,8]"),
        ("Dinov2Model", "pixel_values=float32[batch,3,height,width]"),
    ],
)
def test_transformers_4_gives_the_same_inputs(command, folder, transformers_4, kind, inputs):
    path = folder(kind)
    mark = plant(path / "custom_generate" / "generate.py")
    # torch's tracer cannot follow the vmap that makes a causal mask there.
    exporter = "dynamo" if kind == "LlamaForCausalLM" else "torchscript"
    ran = command(f"hf:{path}", "--exporter", exporter, *FEW[2:], "--python", transformers_4)
    assert (ran.code, inputs in ran.out, mark.exists()) == (0, True, False)
