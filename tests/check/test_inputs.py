"""Inputs that are learnt from the example and by experiment. No verdict may depend on what anything is called."""

import re
import string
import textwrap
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
import pytest

FEW = ("--shapes", 40)


class Script(NamedTuple):
    """`inputs` has each argument's example and dynamic axes, and `shown` is part of what `check` must print."""

    status: str
    inputs: dict
    forward: str
    setup: str = "pass"
    shown: str = ""

    def code(self):
        axes = {name: dynamic for name, (_, dynamic) in self.inputs.items() if dynamic}
        example = "".join(f"{value}, " for value, _ in self.inputs.values())
        return "\n".join(
            [
                "from torch import nn",
                "class Net(nn.Module):",
                "    def __init__(self):",
                "        super().__init__()",
                f"        {self.setup}",
                f"    def forward(self, {', '.join(self.inputs)}):",
                textwrap.indent(textwrap.dedent(self.forward).strip(), " " * 8),
                "torch.manual_seed(0)",
                f"torch.onnx.export(Net().eval(), ({example}), 'model.onnx', dynamo=False,",
                f"                  input_names={list(self.inputs)}, dynamic_axes={axes})",
            ]
        )

    def renamed(self):
        dims = [name for _, axes in self.inputs.values() for name in axes.values()]
        letters = dict(zip(dict.fromkeys([*self.inputs, *dims]), string.ascii_lowercase, strict=False))
        return re.sub(r"(?<![.\w])\w+", lambda word: letters.get(word[0], word[0]), self.code())


TEXT = {0: "batch", 1: "tokens"}
STATES, IDS = ("torch.randn(2, 6, 4)", TEXT), ("torch.randint(50, (2, 6))", TEXT)
ROWS = ("torch.randn(3, 4)", {0: "batch"})
CHUNK = ("torch.randn(1, 4, 4)", {1: "frames"})
TABLE = "self.table = nn.Embedding(50, 4)"
SORTED_LENGTHS = {
    "frames": ("torch.randn(3, 9, 4)", {0: "batch", 1: "steps"}),
    "lengths": ("torch.tensor([9, 5, 2])", {0: "batch"}),
}
PACKED = "self.rnn(nn.utils.rnn.pack_padded_sequence(frames, lengths, batch_first=True))"
LSTM = "self.rnn = nn.LSTM(4, 4, batch_first=True)"
STREAM = {"chunk": CHUNK, "offset": ("0", {}), "cache": ("torch.zeros(1, 0, 4)", {1: "seen"})}
PLACED = (
    "keys = torch.cat([cache, chunk], 1)\n"
    "placed = keys + self.places[offset - cache.size(1) : offset + chunk.size(1)]\n"
)
PLACES = "self.register_buffer('places', torch.randn(300, 4))"
NOISY = {"ids": IDS, "scale": ("torch.tensor([0.5])", {})}

SCRIPTS = {
    "sorted offsets": Script(
        "pass",
        {
            "ids": ("torch.randint(50, (11,))", {0: "tokens"}),
            "offsets": ("torch.tensor([0, 4, 6])", {0: "bags"}),
        },
        "return self.bag(ids, offsets)",
        "self.bag = nn.EmbeddingBag(50, 4, mode='sum')",
        "unique has_low ascending",
    ),
    "a permutation that says where to write": Script(
        "pass",
        {"rows": ("torch.randn(7, 3)", {0: "count"}), "order": ("torch.randperm(7)", {0: "count"})},
        "placed = torch.zeros_like(rows)\nplaced[order] = rows\nreturn placed",
        shown="unique int64",
    ),
    "valid boxes": Script(
        "pass",
        {"regions": ("torch.tensor([[0, 5, 30, 40], [10, 20, 90, 70.0]])", {0: "count"})},
        "sides = regions[:, 2:] - regions[:, :2]\nreturn sides.log().argmax(1), sides.prod(1).sqrt()",
        shown="boxes float32",
    ),
    "values that no spec describes": Script(
        "pass",
        {"shares": ("torch.tensor([[0.25, 0.75, 0.0]])", {0: "batch"})},
        "assert (shares.sum(1) == 1).all()\nreturn shares.cumsum(1)",
        shown="made from the example's values",
    ),
    "grids that multiply out": Script(
        "fail",
        {"patches": ("torch.randn(12, 2)", {0: "cells"}), "grids": ("torch.tensor([[3, 4]])", {0: "images"})},
        "return patches + torch.cat([torch.arange(high * wide) // wide for high, wide in grids])[:, None]",
        shown="parts int64",
    ),
    "lengths that are all short": Script(
        "mismatch",
        SORTED_LENGTHS,
        f"return nn.utils.rnn.pad_packed_sequence({PACKED}[0], batch_first=True)[0]",
        LSTM,
    ),
    "lengths that must be sorted": Script(
        "pass",
        SORTED_LENGTHS,
        f"return nn.utils.rnn.pad_packed_sequence({PACKED}[0], batch_first=True)[0].sum(1)",
        LSTM,
        "descending",
    ),
    "a mask that marks the padding": Script(
        "mismatch",
        {"states": STATES, "attention_mask": ("torch.arange(6) >= torch.tensor([[5], [3]])", TEXT)},
        "return states.masked_fill(attention_mask[..., None], 0) / len(states[0])",
        shown="=padding[",
    ),
    "padding that eager zeroes": Script(
        "mismatch",
        {"ids": IDS, "attention_mask": ("torch.ones(2, 6, dtype=torch.long)", TEXT)},
        "rows = self.table(ids)\nreturn rows if attention_mask.all() else rows * attention_mask[..., None]",
        TABLE,
    ),
    "padding that follows its contents": Script(
        "pass",
        {"states": STATES, "attention_mask": ("torch.ones(2, 6, dtype=torch.bool)", TEXT)},
        "seen = attention_mask[:, None] & (torch.ones_like(states[0] @ states[0].T).tril() > 0)\n"
        "return states + nn.functional.scaled_dot_product_attention(states, states, states, seen)",
        shown="--ignore-padding",
    ),
    "a name like a cache's": Script("pass", {"representation": STATES}, "return representation.mean(1)"),
    "ids that are padded with -1": Script(
        "mismatch",
        {"ids": IDS},
        "if (ids < 0).any():\n    return self.table(ids.clamp(min=0)) * (ids >= 0)[..., None]\nreturn self.table(ids)",
        TABLE,
        " < 0",
    ),
    "NaN that is tested for": Script(
        "mismatch",
        {"rows": ROWS},
        "return rows.nan_to_num(0.0) if rows.isnan().any() else rows + 0",
        shown="is NaN",
    ),
    "a guard against NaN deep inside": Script(
        "pass",
        {"rows": ROWS},
        "hidden = self.linear(rows)\nreturn hidden.nan_to_num(0.0) if hidden.isnan().any() else hidden",
        "self.linear = nn.Linear(4, 4)",
    ),
    "a branch that nothing takes": Script(
        "inconclusive",
        {"rows": ROWS},
        "return -rows if (rows.sum() * 1e4).round() % 1e5 == rows.mean() + 31337 else rows + 0",
        shown="forcing it changes the answer",
    ),
    "a test that is made again": Script(
        "pass",
        {"rows": ROWS},
        "if torch.jit.is_tracing():\n    return rows.abs()\nif (rows > 0).all():\n    return rows + 0\n"
        "return rows * 2 if (rows[:, :4] > 0).all() else rows.abs()",
    ),
    "an expert that only a colour reaches": Script(
        "mismatch",
        {"image": ("torch.rand(1, 3, 32, 32)", {})},
        "colour = image.mean((0, 2, 3))\nfor lead in (colour[0] - colour[0] + 1, colour[2] - colour[1]):\n"
        "    if lead > image.std():\n        image = image + 1\nreturn image",
    ),
    "a Python number": Script(
        "mismatch",
        {"rows": ROWS, "speed": ("1.0", {})},
        "return rows / speed + float(speed)",
        shown=":0.5..2",
    ),
    "a Python number that is followed": Script(
        "pass", {"rows": ROWS, "speed": ("1.0", {})}, "return rows / speed"
    ),
    "a number that only Python compares": Script(
        "mismatch",
        {"rows": ROWS, "level": ("torch.tensor(1)", {})},
        "return (rows + level) * (2 if int(level) > 500 else 3)",
        shown=" > 500",
    ),
    "a stream's first chunk": Script(
        "mismatch",
        STREAM,
        f"{PLACED}return chunk + (placed.mean(1, True) if cache.size(1) else placed[:, :1]), keys",
        PLACES,
    ),
    "a stream that is right": Script(
        "pass",
        STREAM,
        f"{PLACED}return chunk + placed.mean(1, True), keys",
        PLACES,
        "its own outputs, over 48 steps",
    ),
    "noise beside a frozen length": Script(
        "mismatch",
        NOISY,
        "mean = self.table(ids) / len(ids[0])\nreturn mean + scale * torch.randn_like(mean)",
        TABLE,
    ),
    "noise of two kinds, and a draw that is not used": Script(
        "pass",
        NOISY,
        "torch.rand([])\nmean = self.table(ids)\nmean = mean * torch.rand_like(mean)\n"
        "return mean + scale * torch.randn_like(mean)",
        TABLE,
        "both sides were given the same ones",
    ),
}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# No other word is read, so the other scripts need no second run under their own names.
TELLING_NAME = re.compile("mask|len|cache|present")
NAMINGS = [(name, Script.renamed) for name in SCRIPTS]
NAMINGS += [
    (name, Script.code) for name, script in SCRIPTS.items() if TELLING_NAME.search(" ".join(script.inputs))
]


@pytest.mark.parametrize(("name", "naming"), NAMINGS)
def test_a_verdict_is_true_whatever_the_names(command, write, name, naming):
    script = SCRIPTS[name]
    ran = command(write(naming(script), "export.py"), *FEW, "--no-diagnose")
    assert ran.result["status"] == script.status
    assert script.shown in ran.out


def test_a_frozen_number_is_named_with_its_line_and_its_input(command, write):
    ran = command(write(SCRIPTS["a Python number"].code(), "export.py"), *FEW)
    assert ran.result["blame"]["line"] == 8
    assert "that line takes a number from speed. The export keeps the example's 1," in ran.out


def test_a_saved_graph_keeps_its_own_noise(command, write):
    script = SCRIPTS["noise of two kinds, and a draw that is not used"]
    assert command(write(script.code(), "export.py"), *FEW, "--save", "kept.onnx").code == 0
    assert "RandomNormalLike" in {node.op_type for node in onnx.load("kept.onnx").graph.node}


def save(name, text):
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]> {text}'), name
    )
    return name


def by_rate(name, wide, rate="sr"):
    return save(
        name,
        f"""g (float[N, T] audio, float[2, ?, 8] state, int64 {rate}) => (float[2, ?, 8] next)
        <int64 usual = {{16000}}> {{
            is_wide = Equal({rate}, usual)
            level = ReduceMean<axes = [1]>(audio)
            sum = Add(state, level)
            next = If(is_wide) <then_branch = t () => (float[2, ?, 8] u) {{ u = {wide}(sum) }},
                                else_branch = e () => (float[2, ?, 8] v) {{ v = Sigmoid(sum) }}>
        }}""",
    )


@pytest.mark.parametrize("rate", ["sr", "c"])
def test_each_side_of_an_if_is_reached(command, rate):
    right, wrong = by_rate("right.onnx", "Tanh", rate), by_rate("wrong.onnx", "Neg", rate)
    ran = command(wrong, "--against", right, *FEW)
    assert (ran.result["status"], ran.result["values"]) == ("mismatch", f"{rate} == 16000")
    assert command(right, *FEW).code == 0


def test_an_if_that_nothing_takes_is_inconclusive(command):
    path = save(
        "rare.onnx",
        """g (float[N] x) => (float[N] y) <float k = {31337.5}> {
            total = ReduceSum<keepdims = 0>(x)
            wave = Sin(total)
            is_rare = Greater(wave, k)
            y = If(is_rare) <then_branch = t () => (float[N] u) { u = Neg(x) },
                             else_branch = e () => (float[N] v) { v = Tanh(x) }>
        }""",
    )
    ran = command(path, *FEW)
    assert (ran.code, "the If that depends on x" in ran.result["message"]) == (4, True)


def merged(name, first_step):
    """The side with a cache gives a placeholder for it."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[N, T, 4] x, float[N, 1, 4] past, bool[1] use_cache_branch)
        => (float[N, T, 4] y, float[M, 1, 4] kept) {{
            y, kept = If(use_cache_branch) <
                then_branch = t () => (float[N, T, 4] a, float[M, 1, 4] b) {{
                    a = Add(x, past) b = Constant<value = float {{0}}>() }},
                else_branch = e () => (float[N, T, 4] c, float[M, 1, 4] d) {{
                    c = {first_step}(x) d = ReduceMax<axes = [1]>(x) }}>
        }}"""
    )
    empty = onnx.numpy_helper.from_array(np.zeros((0, 1, 4), np.float32))
    model.graph.node[0].attribute[0].g.node[1].attribute[0].t.CopyFrom(empty)
    onnx.save(model, name)
    return name


@pytest.mark.parametrize(("first_step", "status"), [("Identity", "pass"), ("Neg", "mismatch")])
def test_a_folders_merged_graph_is_held_to_the_two_that_it_joins(command, tmp_path, first_step, status):
    (tmp_path / "out").mkdir()
    merged("out/merged.onnx", first_step)
    save(
        "out/first.onnx",
        "g (float[N, T, 4] x) => (float[N, T, 4] y, float[N, 1, 4] kept) "
        "{ y = Identity(x) kept = ReduceMax<axes = [1]>(x) }",
    )
    save(
        "out/next.onnx",
        "g (float[N, T, 4] x, float[N, 1, 4] past) => (float[N, T, 4] y) { y = Add(x, past) }",
    )
    assert {result["case"]: result["status"] for result in command("out", *FEW, "--no-diagnose").results} == {
        "out/first.onnx": "pass",
        "out/merged.onnx with use_cache_branch=False": status,
        "out/merged.onnx with use_cache_branch=True": "pass",
        "out/next.onnx": "pass",
    }


def test_a_merged_graph_against_one_part_has_no_verdict_on_its_other_side(command):
    part = save(
        "next.onnx", "g (float[N, T, 4] x, float[N, 1, 4] past) => (float[N, T, 4] y) { y = Add(x, past) }"
    )
    ran = command(merged("merged.onnx", "Neg"), "--against", part, *FEW)
    assert [result["status"] for result in ran.results] == ["inconclusive", "pass"]
    assert "--only use_cache_branch=True" in ran.results[0]["message"]


def test_a_merged_graph_is_paired_with_the_parts_of_its_own_variant(command, tmp_path):
    (tmp_path / "out").mkdir()
    for variant, first_step in [("a", "Identity"), ("b", "Neg")]:
        merged(f"out/merged_{variant}.onnx", first_step)
        save(
            f"out/first_{variant}.onnx",
            "g (float[N, T, 4] x) => (float[N, T, 4] y, float[N, 1, 4] kept) "
            f"{{ y = {first_step}(x) kept = ReduceMax<axes = [1]>(x) }}",
        )
        save(
            f"out/next_{variant}.onnx",
            "g (float[N, T, 4] x, float[N, 1, 4] past) => (float[N, T, 4] y) { y = Add(x, past) }",
        )
    ran = command("out", "--only", "use_cache_branch=False", "--only", "merged", *FEW, "--no-diagnose")
    assert [result["status"] for result in ran.results] == ["pass"] * 4


@pytest.mark.parametrize(("first_step", "status"), [("Identity", "pass"), ("Neg", "mismatch")])
def test_a_model_that_needs_its_cache_is_given_zeros_for_a_first_step(command, write, first_step, status):
    model = write(
        """
        class Decoder(torch.nn.Module):
            def forward(self, x, past):
                return {"y": x + past, "kept": x.amax(1, keepdim=True)}

        def build():
            return Decoder(), {"x": torch.randn(2, 3, 4), "past": torch.randn(2, 1, 4)}
        """
    )
    ran = command(merged("merged.onnx", first_step), "--against", f"{model}:build", *FEW, "--no-diagnose")
    assert [result["status"] for result in ran.results] == [status, "pass"]


def test_a_folder_without_a_graph_is_refused(command, tmp_path):
    command(tmp_path).assert_refused("a folder with no .onnx file")


@pytest.mark.parametrize("is_renamed", [False, True])
def test_group_query_attention_is_held_to_its_contract(command, write, is_renamed):
    names = ["attention_mask", "past_key", "past_value", "present_key", "present_value", "total"]
    letters = dict(zip(names, "bcdefg" if is_renamed else names, strict=True))
    write(
        """
        class Attention(torch.nn.Module):
            def forward(self, x, {attention_mask}, {past_key}, {past_value}):
                keys, values = (torch.cat([old, x[:, None]], 2) for old in ({past_key}, {past_value}))
                causal = torch.ones(keys.size(2), keys.size(2)).tril().bool()[-x.size(1) :]
                hidden = ~(causal & {attention_mask}.bool()[:, None])
                weights = (x @ keys[:, 0].mT / 4).masked_fill(hidden, -1e30).softmax(-1)
                return weights @ values[:, 0], keys, values
        """.format(**letters),
        "attention.py",
    )
    text = """g (float[batch, new, 16] x, int64[batch, total] attention_mask, float[batch, 1, past, 16] past_key,
              float[batch, 1, past, 16] past_value)
        => (float[batch, new, 16] y, float[batch, 1, total, 16] present_key, float[batch, 1, total, 16] present_value)
        <int64[1] one = {1}> {
            count = ReduceSum<keepdims = 0>(attention_mask, one)
            last = Sub(count, one)
            lasts = Cast<to = 6>(last)
            width = Shape<start = 1>(attention_mask)
            widths = Cast<to = 6>(width)
            y, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
                x, x, x, past_key, past_value, lasts, widths)
        }"""
    path = save("attention.onnx", re.sub(r"\w+", lambda word: letters.get(word[0], word[0]), text))
    ran = command(path, "--against", "attention.py:Attention", *FEW)
    assert ran.code == 0
    assert {"fact": "past == 0 or new == 1 or batch == 1", "ground": "graph"} in ran.result["assumptions"]
