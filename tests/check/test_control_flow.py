"""`KeepControlFlow`: each function is exported once, and held to eager at other sizes and values."""

import gc
import io

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from everyshape import remedies


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.fc, self.cell = nn.Linear(4, 4), nn.LSTMCell(4, 4)
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.table = torch.arange(6.0).sin()


class Chunks(Layers):
    def forward(self, x):
        out = []
        for start in range(0, x.shape[1], 4):
            chunk = x[:, start : start + 4]
            out.append(torch.softmax(self.fc(chunk) @ chunk.transpose(1, 2), -1) @ chunk)
        return torch.cat(out, 1)


class Splits(Layers):
    def forward(self, x):
        return torch.cat([piece - piece.mean(1, keepdim=True) for piece in x.split(3, 1)], 1)


class OverTheBatch(Layers):
    def forward(self, x):
        kept = result = x.new_zeros(len(x), 4)
        spare = (kept, kept)
        for index, rows in enumerate(x):
            kept = rows[rows[:, 0] > 0]
            if len(kept) == 0:
                continue
            spare = self.fc(kept)
            result[index] = spare.mean(0)
        return result


class OverTime(Layers):
    def forward(self, x):
        state, states = None, []
        for step in x.unbind(1):
            state = self.cell(step, state)
            states.append(state[0])
        return torch.stack(states, 1)


class Backwards(Layers):
    def forward(self, x):
        total, states = 0, [x[:, -1]]
        for t in reversed(range(x.shape[1] - 1)):
            total = 0.5 * total + x[:, t]
            states.append(total)
        return torch.stack(states).sum(0)


class Nested(Layers):
    def forward(self, x):
        rows = []
        for b in range(x.shape[0]):
            level = torch.zeros(4)
            for t in range(x.shape[1]):
                level += x[b, t] if t % 2 else -x[b, t] * 2
            rows.append(level)
        return torch.stack(rows)


class EarlyReturn(Layers):
    def forward(self, x):
        for layer in self.layers:
            x = layer(x) * 2
            if x[0, 0, 0] > 0.3:
                return x
        return -x


class EarlyBreak(Layers):
    def forward(self, x):
        for turn in range(50):  # noqa: B007
            x = x * 1.5
            if x.abs().max() > 40 or x.shape[1] > 20:
                break
        return x + turn


class Halving(Layers):
    def forward(self, x):
        while x.shape[1] > 2:
            x = x[:, ::2] + 1
        return x


class Experts(Layers):
    def forward(self, x):
        chosen, y = x[..., :3].argmax(-1), torch.zeros_like(x)
        for number in range(len(self.layers)):
            routed = chosen == number
            if routed.any():
                y[routed] += self.layers[number](x[routed])
        return y


class GrowingTable(Layers):
    def forward(self, x):
        if len(self.table) < x.shape[1]:
            self.table = torch.arange(x.shape[1]).float().sin()
        return x + self.table[: x.shape[1], None]


class Scaled(Layers):
    def forward(self, x):
        base = 10.0
        if x.shape[1] > 8 and not x.sum() > 5:
            base *= x.shape[1] / 8
        elif x.shape[0] == 1:
            return x.flip(1)
        return x / base


class Pairs(Layers):
    def forward(self, x):
        products = [x[b, t] @ x[b, -1] for b in range(x.shape[0]) for t in range(x.shape[1]) if t % 3 != 1]
        return torch.stack(products) if len(products) > 1 else products[0][None]


class Interleaved(Layers):
    def forward(self, x):
        frames, states = [], [torch.zeros_like(x[:, 0]), torch.ones_like(x[:, 0])]
        for t in range(x.shape[1]):
            for depth in range(2):
                states[depth] = self.layers[depth](states[depth] + x[:, t]).tanh()
            frames.append(states[0])
            if states[1].sum() > 0:
                frames.append(states[1])
        return self.fc(torch.stack([x[:, 0], *frames], dim=1))


class Spans(Layers):
    def forward(self, x):
        spans = [(start, min(x.shape[1], start + 3)) for start in range(0, x.shape[1], 2)]
        means = [torch.zeros_like(x[:, 0])]
        for number, (start, end) in enumerate(spans):
            means.append(x[:, start:end].sum(1) + means[-1] / (number + 2))
        return torch.stack(means, 1) + means[-1][:, None]


class MeanOfPieces(Layers):
    def forward(self, x):
        peaks = tuple(self.fc(piece).amax(1) for piece in x.split(4, 1))
        return sum(peaks) / len(peaks)


FLOWS = {
    MeanOfPieces: {"Loop"},
    Spans: {"Loop"},
    Pairs: {"Loop", "If"},
    Interleaved: {"Loop", "If"},
    Chunks: {"Loop"},
    Splits: {"Loop"},
    OverTheBatch: {"Loop", "If"},
    OverTime: {"Loop"},
    Backwards: {"Loop"},
    Nested: {"Loop", "If"},
    EarlyReturn: {"If"},
    EarlyBreak: {"Loop", "If"},
    Halving: {"Loop"},
    Experts: {"If"},
    GrowingTable: {"If"},
    Scaled: {"If"},
}


def exported(model, shape, remedy=None, dynamo=False):
    file, example = io.BytesIO(), (torch.randn(shape, generator=torch.Generator().manual_seed(0)),)
    options = {"dynamic_axes": {"x": {0: "batch", 1: "t"}}, "opset_version": 17}
    if dynamo:
        options = {"dynamic_shapes": [dict.fromkeys((0, 1), torch.export.Dim.AUTO)], "verbose": False}
    with remedies.applied(remedy or remedies.KeepControlFlow()):
        torch.onnx.export(model, example, file, dynamo=dynamo, input_names=["x"], **options)
    return onnx.load_from_string(file.getvalue())


def operators(graph):
    bodies = [each.g for node in graph.node for each in node.attribute if each.HasField("g")]
    return [*(node.op_type for node in graph.node), *(name for body in bodies for name in operators(body))]


@pytest.mark.parametrize(("shape", "dynamo"), [((2, 5, 4), False), ((40, 1, 4), False), ((2, 5, 4), True)])
@pytest.mark.parametrize("kind", FLOWS)
def test_one_export_is_right_at_every_size_and_value(kind, shape, dynamo):
    graph = exported(kind().eval(), shape, dynamo=dynamo)
    assert {"If", "Loop"} & set(operators(graph.graph)) >= FLOWS[kind]
    session, rng = onnxruntime.InferenceSession(graph.SerializeToString()), np.random.default_rng(1)
    for batch, length in [(1, 1), (1, 2), (2, 5), (3, 4), (1, 9), (4, 13), (2, 33), (9, 100)] * 3:
        x = rng.standard_normal((batch, length, 4), np.float32)
        with torch.no_grad():
            right = kind().eval()(torch.tensor(x))
        np.testing.assert_allclose(session.run(None, {"x": x})[0], right, atol=1e-4, rtol=1e-4)


def test_the_graph_does_not_grow_with_the_example():
    short, long = (operators(exported(Chunks(), (2, length, 4)).graph) for length in (5, 400))
    assert short == long


def test_only_the_functions_that_are_named_change():
    assert "Loop" in operators(
        exported(Chunks(), (2, 5, 4), remedies.KeepControlFlow(Loop=["Chunks.forward"])).graph
    )
    with pytest.raises(LookupError, match="met no If"):
        exported(Chunks(), (2, 5, 4), remedies.KeepControlFlow(If=["Chunks.forward"]))


def test_a_library_that_a_fork_server_has_frozen_is_reached(request):
    gc.freeze()
    request.addfinalizer(gc.unfreeze)
    assert "Loop" in operators(exported(Chunks(), (2, 5, 4)).graph)


class LastItem(Layers):
    def forward(self, x):
        steps = [step * 2 for step in x]
        return torch.block_diag(*steps)


def test_a_list_that_is_not_concatenated_is_refused():
    with pytest.raises(LookupError, match="cat"):
        exported(LastItem(), (2, 5, 4))


def test_a_flag_that_the_tracer_makes_an_input_of_stays_a_constant(command, write, tmp_path, monkeypatch):
    code = """
    class Net(torch.nn.Module):
        def forward(self, x, is_causal=False):
            y = x.cumsum(0) if x.sum() > 6 else x * 2
            return y.flip(0) if is_causal else y

    torch.onnx.export(Net(), (torch.ones(3),), "net.onnx", dynamo=False, input_names=["x"], dynamic_axes={"x": [0]})
    """
    monkeypatch.chdir(tmp_path)
    ran = command(write(code, "export.py"), "--out", "fixed.onnx", "--shapes", 30, verb="fix")
    assert (ran.result["repair"]["status"], ran.result["repair"]["guard"]) == ("repaired", None)
    session = onnxruntime.InferenceSession("fixed.onnx")
    assert [session.run(None, {"x": np.ones(n, np.float32)})[0][-1] for n in (6, 9)] == [2, 9]
    assert [each.name for each in session.get_inputs()] == ["x"]
