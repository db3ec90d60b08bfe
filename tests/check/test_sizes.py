"""Sizes that nobody bounded: edges, far sizes and the reach of a verdict, each through the command line."""

import itertools
import textwrap

import numpy as np
import onnx
import onnxruntime
import pytest

from everyshape.spec.expression import Expression

# Enough for the edges and a short ladder. The default differs only in its number of near sizes.
FEW = ("--shapes", 60)
TOKENS = "torch.randn(2, 16, 4)", {0: "batch", 1: "n"}
IMAGE = "torch.randn(1, 2, 32, 32)", {0: "batch", 2: "h", 3: "w"}


@pytest.fixture
def script(write, tmp_path, monkeypatch):
    """A script that exports a module with this `forward`, whose attributes are made by `setup`."""
    monkeypatch.chdir(tmp_path)

    def make(forward, example=TOKENS, setup="pass", after=""):
        lines = [
            "import torch.nn.functional as F",
            "class Net(torch.nn.Module):",
            "    def __init__(self):",
            "        super().__init__()",
            f"        {setup}",
            "    def forward(self, x):",
            textwrap.indent(textwrap.dedent(forward).strip(), " " * 8),
            "torch.manual_seed(0)",
            f"torch.onnx.export(Net().eval(), ({example[0]},), 'model.onnx', dynamo=False, input_names=['x'],",
            f"                  output_names=['y'], dynamic_axes={{'x': {example[1]}}})",
            textwrap.dedent(after),
        ]
        return write("\n".join(lines), "export.py")

    return make


CHUNKS = "return torch.cat([x[:, i : i + 512].cumsum(1) for i in range(0, x.shape[1], 512)], 1)"
FAULTS = {
    "a loop over chunks": (CHUNKS, TOKENS, "n > 512"),
    "a branch on the batch": ("return x - x.mean(0) if x.shape[0] >= 48 else x + 1", TOKENS, "batch > 47"),
    "a cap": ("return x[:, : min(int(x.shape[1]), 300)] if x.shape[1] > 300 else x * 2", TOKENS, "n > 300"),
    "a tensor made from a size": (
        "return x * 2 if torch.arange(x.shape[1]).max() >= 3000 else x + 1",
        TOKENS,
        "n > 3000",
    ),
    "a product": ("return x * 2 if x.shape[0] * x.shape[1] > 20000 else x + 1", TOKENS, "batch * n > 20000"),
    "the longer side": (
        "return (x * 2 if max(x.shape[2], x.shape[3]) > 640 else x).amax((2, 3))",
        IMAGE,
        "h > 640 or w > 640",
    ),
}


@pytest.mark.parametrize(("forward", "example", "truth"), FAULTS.values(), ids=FAULTS)
def test_a_fault_beyond_the_near_sizes_is_found_with_its_threshold_and_line(
    command, script, forward, example, truth
):
    ran = command(script(forward, example), *FEW)
    assert (ran.code, ran.result["status"], ran.result["blame"]["line"]) == (1, "mismatch", 8)
    found, true = Expression(ran.result["condition"]), Expression(truth)
    sizes = [1, 2, 47, 48, 300, 301, 512, 513, 640, 641, 3000, 3001, 10_000, 10_001, 20_001]
    for point in ({"batch": a, "n": b, "h": a, "w": b} for a in sizes for b in sizes):
        assert found.holds(point) == true.holds(point), point


def test_a_fault_at_another_shape_with_as_many_patches_is_found(command, script):
    """As in a ViT, which resamples its positions unless the grid is the square that it was trained on."""
    forward = """
    h, w = x.shape[2:]
    return x.amax((2, 3)) * (1 if h * w != 10_000 or h == w else 2)
    """
    example = "torch.randn(1, 2, 100, 100)", IMAGE[1]
    found = command(script(forward, example), *FEW, "--no-diagnose").result
    assert found["status"] == "mismatch"
    assert found["counterexample"]["h"] * found["counterexample"]["w"] == 10_000


def test_a_costly_model_gets_each_threshold_of_its_condition(command, script):
    forward = """
        sides = [int(torch.tensor(size).float().sqrt()) for size in x.shape[2:]]
        return x.amax((2, 3)) * self.weight.sum() * (1 if sides == [5, 5] else 2)
    """
    ran = command(
        script(forward, IMAGE, "self.weight = torch.nn.Parameter(torch.rand(5_000_000))"), "--shapes", 12
    )
    found = Expression(ran.result["condition"])
    for h, w in itertools.product([1, 24, 25, 35, 36, 64], repeat=2):
        assert found.holds({"batch": 1, "h": h, "w": w}) == (not (25 <= h < 36 and 25 <= w < 36)), (h, w)


def test_a_ceiling_is_told_and_its_counterexample_replays(command, script):
    ran = command(script(CHUNKS, ("torch.randn(2, 16, 4)", {1: "frames"})), *FEW)
    assert "right up to 512 frames" in ran.out
    assert (ran.result["reach"]["frames"]["ceiling"], ran.result["counterexample"]) == (512, {"frames": 513})
    assert command(*ran.replay).result["counterexample"] == {"frames": 513}


def test_a_harmless_change_of_path_passes_and_the_pass_states_its_reach(command, script):
    forward = (
        "return torch.cat([part.tanh() for part in x.split(1000, 1)], 1) if x.shape[1] > 1000 else x.tanh()"
    )
    ran = command(script(forward))
    reach = ran.result["reach"]
    assert (ran.code, reach["n"]["edges"][0]) == (0, 1001)
    assert reach["n"]["run"] >= 8192
    assert (reach["batch"]["run"] >= 64, reach["batch"]["traced"]) == (True, 2**20)
    assert "same path up to 1,048,576" in ran.out
    assert ran.err.index("--dim batch=1..,n=1..") < ran.err.index("searching")


@pytest.mark.parametrize(
    ("forward", "setup", "words"),
    [
        ("assert x.shape[1] <= 700\nreturn x.tanh()", "pass", "up to 700, beyond which eager raises"),
        (
            "return x + self.table(torch.arange(x.shape[1]))",
            "self.table = torch.nn.Embedding(700, 4)",
            "up to 700, where the model's position table ends",
        ),
    ],
    ids=["an assertion", "a table"],
)
def test_the_models_own_limit_is_a_bound(command, script, forward, setup, words):
    ran = command(script(forward, setup=setup), *FEW)
    assert (ran.code, ran.result["reach"]["n"]["run"], ran.result["reach"]["n"]["end"]) == (0, 700, 700)
    assert words in ran.out


def test_an_edge_that_cannot_be_run_is_inconclusive_until_the_dim_is_bounded(command, script):
    path = script(
        "scores = (x @ x.transpose(1, 2)).softmax(-1) @ x\nreturn scores * 2 if x.shape[1] > 500000 else scores"
    )
    ran = command(path, *FEW)
    assert (ran.code, "--dim n=1..500000" in ran.result["message"]) == (4, True)
    assert command(path, *FEW, "--dim", "n=1..300").code == 0


def test_running_out_of_memory_at_a_far_size_is_no_finding(command, script):
    ran = command(script("return (x @ x.transpose(1, 2)).softmax(-1) @ x"), *FEW, "--memory", "1G")
    assert (ran.code, 64 < ran.result["reach"]["n"]["run"] < 2**14) == (0, True)


def test_a_graph_alone_gets_its_edges_from_its_own_constants(command, tmp_path):
    # From 5,000 rows on, the slice is shorter than what it is added to.
    graph = """
        <ir_version: 8, opset_import: ["": 17]>
        capped (float[n, 4] x) => (float[n, 4] y) <int64[1] start = {0}, int64[1] end = {5000}> {
            head = Slice(x, start, end)
            y = Add(x, head)
        }
    """
    onnx.save(onnx.parser.parse_model(graph), tmp_path / "capped.onnx")
    ran = command(tmp_path / "capped.onnx", *FEW)
    assert (ran.code, ran.result["counterexample"], ran.result["condition"]) == (1, {"n": 5001}, "n > 5000")


def test_axes_that_are_only_alike_in_name_or_unnamed_are_not_tied(command, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = """
        class Net(torch.nn.Module):
            def forward(self, tokens_1, tokens_2):
                return tokens_1.sum(1) + tokens_2.sum(1) * (len(tokens_1[0]) / len(tokens_2[0]))

        example, names = (torch.randn(2, 6), torch.randn(2, 6)), ["tokens_1", "tokens_2"]
        torch.onnx.export(Net(), example, "model.onnx", dynamo=False, input_names=names,
                          dynamic_axes={name: [1] for name in names})
    """
    assert command(write(code, "export.py"), *FEW, "--no-diagnose").result["status"] == "mismatch"
    graph = onnx.load("model.onnx")
    for value in graph.graph.input:
        value.type.tensor_type.shape.dim[1].dim_param = "?"
    onnx.save(graph, "model.onnx")
    assert len(command("model.onnx", *FEW).result["reach"]) == 2


def test_a_failure_is_also_shown_at_a_common_size(command, script):
    forward = "return (x * 2 if x.shape[2] != 224 else x).amax((2, 3))"
    ran = command(script(forward, ("torch.randn(1, 1, 224, 224)", {2: "h", 3: "w"})), *FEW, "--no-diagnose")
    assert ran.result["counterexample"] == {"h": 1, "w": 1}
    assert ran.result["nearest_failure"] == {"h": 256, "w": 256}


def test_a_failure_at_degenerate_sizes_alone_says_so(command, script):
    forward = "return (x * 2 if x.shape[2] < 3 else x).amax((2, 3))"
    ran = command(script(forward, IMAGE), *FEW, "--no-diagnose")
    assert (ran.code, ran.result["only_up_to"]) == (1, {"h": 2})
    assert ran.out.index("only at") < ran.out.index("fails at")


def test_a_script_answers_for_the_output_shape_that_its_file_declares(command, script):
    after = """
        import onnx
        graph = onnx.load("model.onnx")
        graph.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 16
        onnx.save(graph, "model.onnx")
    """
    ran = command(script("return x.tanh()", after=after), *FEW, "--no-diagnose")
    assert (ran.code, "the graph declares" in ran.result["message"]) == (1, True)


def test_inputs_that_hardly_reach_the_output_leave_no_verdict(command, script):
    path = script("return x.tanh().mean(1) * 1e-9 + self.bias", setup="self.bias = torch.randn(4)")
    for target in (path, "model.onnx"):
        ran = command(target, *FEW)
        assert (ran.code, "hardly reach any output" in ran.result["message"]) == (4, True)
    # An output that is made from sizes alone is meant to ignore the values.
    assert command(script("return torch.arange(x.shape[1]).float().sin()"), *FEW).code == 0


def test_a_small_fault_shows_in_an_output_the_size_of_a_photo(command, script):
    forward = """
        y = F.interpolate(x, size=(1100, 2000), mode="bilinear")
        return y + F.pad(torch.full((1, 1), 0.1), (1500, 499, 700, 399)) if x.shape[2] > 40 else y
    """
    ran = command(script(forward, ("torch.randn(1, 2, 32, 32)", {2: "h"})), "--shapes", 12, "--no-diagnose")
    assert (ran.code, ran.result["counterexample"]) == (1, {"h": 41})
    assert "700, 1500]" in ran.result["message"]


def test_fix_makes_a_loop_over_chunks_right_at_a_far_size(command, script):
    ran = command(
        script(CHUNKS, ("torch.randn(1, 16, 4)", {1: "n"})), *FEW, "--out", "fixed.onnx", verb="fix"
    )
    assert (ran.code, ran.result["repair"]["status"]) == (0, "repaired")
    session = onnxruntime.InferenceSession("fixed.onnx")
    (got,) = session.run(None, {"x": np.ones((1, 100_000, 4), np.float32)})
    np.testing.assert_array_equal(got[0, :, 0], np.arange(100_000) % 512 + 1)
