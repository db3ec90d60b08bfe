"""Layer, module and line, on faults whose place is known because they were planted."""

import ast
from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("planted.py").read_text(encoding="utf-8")
# The module, the class that holds its fault, and the layer, module path and node to blame.
PLANTED = {
    "FrozenBranch": ("FrozenBranch", "capture", "", None),
    "BranchBehindHarmlessOne": ("BranchBehindHarmlessOne", "capture", "", None),
    "FrozenInt": ("FrozenInt", "capture", "", None),
    "FrozenLoop": ("FrozenLoop", "capture", "", None),
    "BranchInDeepStack": ("BranchBlock", "capture", "layers.5", None),
    "FloorInDeepStack": ("FloorBlock", "translation", "layers.5", "Div"),
    "WrongSizeThenError": ("WrongSizeThenError", "translation", "", "Div"),
    "AlteredScale": ("AlteredScale", "translation", "", "Mul"),
    "AlteredInDeepStack": ("OffsetBlock", "translation", "layers.5", "Add"),
}
CASE = """
from everyshape import Case, Workaround

case = Case(
    {name},
    inputs={{"x": "float32[batch, t, 4]"}},
    dims={{"batch": (1, 3), "t": (2, 30)}},
    example={{"batch": 2, "t": 12}},
    workarounds=[{workarounds}],
)
"""


def planted_line(holder):
    (node,) = (node for node in ast.parse(SOURCE).body if getattr(node, "name", "") == holder)
    lines = SOURCE.split("\n")
    (line,) = (n for n in range(node.lineno, node.end_lineno + 1) if lines[n - 1].endswith("# fault"))
    return line


@pytest.fixture(scope="module")
def findings(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    for name in PLANTED:
        patch = "Workaround('altered', patch=alter_constant)" if name.startswith("Altered") else ""
        (folder / f"{name}.py").write_text(SOURCE + CASE.format(name=name, workarounds=patch))
    results = command("run", folder, "--runtime", "ort-cpu", "--shapes", 90)
    return {(r.case.partition("/")[2], r.exporter): r for r in results if r.is_finding}


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_traced_to_its_line(findings, name, exporter):
    holder, layer, module, node = PLANTED[name]
    result = findings[name, exporter]
    expected = {
        "layer": layer,
        "node": node,
        "module": module,
        "file": f"{name}.py",
        "line": planted_line(holder),
    }
    assert result.blame == expected, result.notes


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_each_planted_fault_gets_its_condition(findings, exporter):
    assert findings["FrozenBranch", exporter].condition == "t > 20"
    assert findings["FrozenInt", exporter].condition == "t != 12"
    # dynamo fixes the dim, where the tracer fixes only the number of rounds.
    assert findings["FrozenLoop", exporter].condition == (
        "t != 12" if exporter == "dynamo" else "t < 8 or t > 15"
    )
    assert findings["BranchInDeepStack", exporter].condition == "t % 3 == 1"
    assert findings["AlteredScale", exporter].condition == "batch >= 1"


def test_the_picture_shows_the_sizes_that_fail(findings):
    region = findings["FrozenBranch", "torchscript"].region
    assert (region["x"], region["y"]) == ("t", None)
    assert [size for size, mark in zip(region["xs"], region["rows"][0], strict=True) if mark == "x"] == [
        *range(21, 31)
    ]


def check(command, name, *flags):
    model = f"{Path(__file__).with_name('planted.py')}:{name}"
    (result,) = command(
        "check", model, "--input", "x=float32[batch,t,4]", "--dim", "batch=1..3,t=2..30", *flags
    )
    return result


@pytest.mark.slow
def test_an_altered_constant_in_a_users_own_file_is_traced(command, run_reproducer, tmp_path):
    import onnx
    import torch
    from diagnose import planted

    path = tmp_path / "mine.onnx"
    torch.manual_seed(0)
    axes = {"tokens": {0: "b", 1: "n"}}
    example = (torch.zeros(2, 12, 4),)
    torch.onnx.export(
        planted.AlteredInDeepStack().eval(),
        example,
        path,
        input_names=["tokens"],
        dynamic_axes=axes,
        dynamo=False,
    )
    graph = onnx.load(path)
    planted.alter_constant(graph)
    onnx.save(graph, path, save_as_external_data=True, location="mine.data", size_threshold=64)

    result = check(command, "AlteredInDeepStack", "--onnx", path, "--shapes", 30)

    blame = result.blame
    assert (blame["layer"], blame["node"], blame["module"]) == ("translation", "Add", "layers.5"), (
        result.notes
    )
    assert blame["line"] == planted_line("OffsetBlock")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["mine.data", "mine.onnx"]
    shown = run_reproducer(result)
    assert shown.returncode == 1
    assert "FAULT" in shown.stderr


def test_diagnosis_can_be_switched_off(command):
    result = check(command, "FrozenBranch", "--exporter", "torchscript", "--no-diagnose")
    assert result.status == "mismatch"
    assert (result.condition, result.blame, result.reproducer) == (None, None, None)


def test_a_finding_stands_when_the_time_for_diagnosis_runs_out(command):
    result = check(
        command, "FrozenInt", "--exporter", "torchscript", "--diagnose-time", "0.001", "--shapes", 20
    )
    assert (result.status, result.condition, result.blame["line"]) == ("mismatch", None, None)
    assert any("the time for diagnosis ran out" in note for note in result.notes)
    assert result.counterexample in result.failing_sizes


@pytest.mark.slow
def test_check_gives_the_nearest_pass_that_diagnosis_saw_and_tells_a_known_case_once(
    command, tmp_path, capsys
):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return x.sum(0) * ((x.shape[0] - 300) // 64)\n"
    )
    flags = ["--input", "x=float32[n,2]", "--dim", "n=1..900", "--example", "n=400", "--shapes", 60]
    results = command("check", f"{tmp_path / 'net.py'}:Net", *flags)
    assert [(r.counterexample, r.nearest_pass) for r in results] == [({"n": 1}, {"n": 44})] * 2
    assert capsys.readouterr().out.count("floor_shape/ceil_by_negation") == 1
