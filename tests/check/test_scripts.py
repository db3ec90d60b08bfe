"""`check export.py`: the script's own exports, with nothing retyped."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("scripts")


@pytest.fixture(scope="module")
def in_folder(command, folder):
    def run(*words):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            return command(*words)

    return run


@pytest.fixture(scope="module")
def many(in_folder):
    return in_folder(SCRIPTS / "many_exports.py", "--shapes", 24, "--diagnose-time", 10, "--", 3)


def by_file(ran):
    return {result["case"].rpartition(": ")[2]: result for result in ran.results}


def flags(result):
    return [" ".join(shlex.split(flag)) for flag in result["inferred"]]


class TestManyExports:
    def test_each_file_gets_its_truth(self, many):
        results = by_file(many)
        assert (many.code, len(results)) == (1, 10)
        assert {name for name, result in results.items() if result["status"] != "pass"} == {
            f"wrong_{name}.onnx" for name in ("in_a_loop", "traced", "names", "later")
        }
        assert many.out.endswith("10 checked: 6 pass, 4 go wrong\n")

    def test_relations_are_learnt_from_what_eager_accepts(self, many):
        results = by_file(many)
        assert {"--where height % 8 == 0", "--where width % 8 == 0"} <= set(flags(results["unet.onnx"]))
        assert "--input fine=float32[3,2*narrow]" in flags(results["from_buffer.onnx"])

    def test_ids_lengths_and_padding_get_valid_contents_up_to_the_tables(self, many):
        assert flags(by_file(many)["encoder.onnx"])[:4] == [
            "--input ids=int64[b,t]:0..49",
            "--input lengths=int64[b]:1..t",
            "--input padding_mask=padding[b,t]:full+right+left+(empty)",
            "--dim b=1..,t=1..",
        ]
        assert by_file(many)["encoder.onnx"]["reach"]["t"]["end"] == 300

    def test_a_deep_cache_takes_the_flags_of_a_shallow_one_and_is_stepped(self, many):
        shallow, deep = (by_file(many)[f"decoder{layers}.onnx"] for layers in (2, 8))
        assert flags(shallow) == flags(deep)
        assert flags(deep)[1:4] == [
            "--input attention_mask=mask[batch,past+new]:full+right+left+(empty)",
            "--input position_ids=positions[batch,new]:past",
            "--input past=float32[batch,2,past,4]",
        ]
        assert "its own outputs, over 48 steps" in deep["coverage"]["values"]
        assert "and 14 more where attention_mask is 0" in deep["coverage"]["uncompared"][0]
        assert "of a loop" in by_file(many)["wrong_in_a_loop.onnx"]["values"]

    def test_the_module_behind_a_trace_is_the_reference_and_its_threshold_is_in_range(self, many):
        assert by_file(many)["wrong_traced.onnx"]["counterexample"] == {"t": 1001}

    def test_swapped_names_and_later_steps_are_blamed(self, many):
        names, later = (by_file(many)[f"wrong_{name}.onnx"] for name in ("names", "later"))
        assert (names["blame"]["layer"], later["blame"]["layer"]) == ("names", "later-step")
        assert any("left is really batch.right" in note for note in names["notes"])
        assert "n became fixed at 3" in later["notes"]

    def test_a_frozen_list_and_a_graph_without_dynamic_axes_are_noted(self, many):
        notes = " ".join(by_file(many)["export 9, of which no file is left"]["notes"])
        assert "views is a list of 3" in notes
        assert "no axis of any input is dynamic" in notes

    def test_progress_names_each_stage_and_each_verdict_its_runtime(self, many):
        for stage in (
            "running the script",
            "inferring the inputs",
            "searching, 1 of 24 shapes",
            "diagnosing",
        ):
            assert stage in many.err
        assert many.out.count("on ort-cpu (onnxruntime 1.") == 10

    @pytest.mark.slow
    def test_a_finding_in_a_tree_of_inputs_is_replayed_and_reproduced(self, many, in_folder):
        again = in_folder(*many.replay)
        first = by_file(many)["wrong_in_a_loop.onnx"]
        assert (again.code, again.result["message"]) == (1, first["message"])
        script = Path(first["reproducer"], "reproduce.py")
        done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
        assert (done.returncode, "FAULT: " in done.stderr) == (1, True), done.stderr


@pytest.mark.slow
def test_programs_that_are_saved_later_are_checked_as_a_module_with_their_own_dims(in_folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SCRIPTS), prepend=":")
    results = by_file(in_folder("-m", "programs", "--shapes", 24, "--no-diagnose"))
    assert {name: result["status"] for name, result in results.items()} == {
        "patches.onnx": "pass",
        "wrong_chunks.onnx": "mismatch",
    }
    assert {"--input batch.patches=float32[2,4*k]", "--dim k=2..9"} <= set(flags(results["patches.onnx"]))


def test_a_library_may_make_the_call_under_the_scripts_patches_and_flags_override(in_folder, write, folder):
    write(
        "def ship(model, x):\n    torch.onnx.export(model, (x,), 'shipped.onnx', dynamo=False, "
        "input_names=['x'], dynamic_axes={'x': {0: 'n'}})",
        "shipping.py",
    )
    script = write(
        """
        import shipping
        torch.nn.ReLU.forward = lambda self, x: x.abs()
        shipping.ship(torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU()), torch.ones(2, 3))
        """,
        "export.py",
    )
    ran = in_folder(script, "--dim", "n=2..5", "--input", "x=float32[n,3]:-2..2", "--save", "kept.onnx")
    assert (ran.code, flags(ran.result)) == (0, ["--input input=float32[n,3]:-2..2", "--dim n=2..5"])
    assert (folder / "kept.onnx").read_bytes() == (folder / "shipped.onnx").read_bytes()


@pytest.mark.parametrize(
    ("code", "phrases"),
    [
        ("def main():\n    1 / 0\nmain()", ["raised an error", "line 3, in main", "ZeroDivisionError"]),
        ("model = torch.nn.ReLU()", ["exported nothing", "export.py:Model"]),
        (
            "import argparse\nargparse.ArgumentParser().parse_args(['x'])",
            ["code 2", "unrecognized arguments: x"],
        ),
        (
            "import os\nclass Net(torch.nn.Module):\n    def forward(self, x):\n"
            "        return x * float(os.environ.get('GAIN', 1))\n"
            "os.environ['GAIN'] = '2'\ntorch.onnx.export(Net(), torch.ones(2), 'm.onnx', dynamo=False)",
            ["outside its script, Net gives another output"],
        ),
    ],
    ids=["raises", "exports nothing", "bad arguments", "cannot be copied faithfully"],
)
def test_a_script_that_cannot_be_checked_is_refused_with_the_cause(in_folder, write, code, phrases):
    in_folder(write(code, "export.py")).assert_refused(*phrases)
