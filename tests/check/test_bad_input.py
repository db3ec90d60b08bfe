"""Bad input: exit code 2, and one message with the cause and the fix."""

import pytest

from everyshape.processes.pool import WorkerPool

X = "--input x=float32[n] --dim n=1..6"


@pytest.fixture
def no_workers(monkeypatch):
    monkeypatch.setattr(WorkerPool, "start", lambda *arguments: pytest.fail("a worker was started"))


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        ("--input float32[n]", ["write a name, = and a value"]),
        ("--input x=flaot32[n] --dim n=1..6", ["unknown dtype 'flaot32'", "did you mean 'float32'"]),
        ("--input x=float32[n] --dim n=40..4", ["backwards", "4..40"]),
        ("--input x=float32[-1,3]", ["give it a name"]),
        (f"{X} --dim n=1..9", ["gives n twice"]),
        (f"{X} --where 'n > 6'", ["n > 6", "loosen `where`"]),
        (f"{X} --example n=7", ["n=7", "within 1..6"]),
        (f"{X} --replay n=7", ["--replay n=7", "within 1..6"]),
        (f"{X} --replay-mask x=empty", ["no mask[...] input"]),
        (f"{X} --ignore-padding 0=mask", ["'mask' is not an input"]),
        (f"{X} --budget soon", ["60s"]),
        (f"{X} --exporter dinamo", ["did you mean 'dynamo'"]),
        (f"{X} --onnx absent.onnx", ["no file absent.onnx"]),
        (f"{X} --make-inputs absent.py:draw", ["no file absent.py"]),
        ("--input x=float32[n,n,n] --dim n=1..100000", ["n=100000", "memory cap", "narrow the ranges"]),
    ],
)
def test_bad_flags_are_refused_before_any_worker_starts(quick, model_with, flags, phrases):
    quick(model_with("x"), flags).assert_refused(*phrases)


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize(
    ("model", "phrase"),
    [
        ("absent.py:Net", "no file absent.py"),
        ("model.py", "no file model.py"),
        ("weights.pt", "name a function that loads it"),
        ("model.onnx", "no file model.onnx"),
    ],
)
def test_a_bad_reference_is_refused(quick, model, phrase):
    quick(model, X).assert_refused(phrase)


def test_a_module_whose_inputs_nothing_shows_is_refused(quick, model_with):
    quick(model_with("x"), "").assert_refused("nothing shows what", "--input")


@pytest.mark.usefixtures("warm")
class TestBadModels:
    @pytest.mark.parametrize(
        ("code", "phrases"),
        [
            ("class Nets(torch.nn.Module): pass", ["model.py has no 'Net'", "did you mean 'Nets'"]),
            ("import absent_library", ["importing model.py", 'model.py", line 2', "'absent_library'"]),
            ("def Net(:", ["SyntaxError", "line 2"]),
            ("raise SystemExit('usage: train.py DATA')", ["importing model.py", "usage: train.py DATA"]),
            ("def Net():\n    return 1 / 0", ["building Net", "line 3, in Net", "ZeroDivisionError"]),
            ("def Net(width): pass", ["without arguments", "name a function that returns the module"]),
            ("Net = {'lr': 1}", ["not a torch.nn.Module"]),
            ("Net = torch.nn.LazyLinear(3)", ["lazy layers", "call it once"]),
            ("Net = torch.nn.Linear(3, 3, device='meta')", ["moving Linear to the CPU"]),
            ("Net = torch.nn.Conv2d(3, 3, 1)", ["eager rejects every shape", "Check the inputs"]),
            (
                "import os\nNet = torch.nn.PReLU(init=int.from_bytes(os.urandom(3), 'big') / 2**24)",
                ["not deterministic", "different weights"],
            ),
        ],
    )
    def test_a_file_that_gives_no_usable_module(self, quick, write, code, phrases):
        quick(f"{write(code)}:Net", X).assert_refused(*phrases)

    @pytest.mark.parametrize(
        ("returned", "phrases"),
        [
            ("x @ torch.ones(3)", ["only one size of n", "--dim n=3"]),
            ("x * float('nan')", ["only NaN", "--samples"]),
        ],
    )
    def test_a_model_that_shows_too_little_is_inconclusive(self, quick, model_with, returned, phrases):
        ran = quick(model_with(returned), X)
        assert (ran.code, ran.result["status"]) == (4, "inconclusive")
        assert all(phrase in ran.result["message"] for phrase in phrases)

    def test_a_model_that_ends_its_process(self, quick, model_with):
        quick(model_with("__import__('os')._exit(3)"), X).assert_refused("eager exited with code 3 at n=")

    def test_a_missing_package(self, quick):
        quick("absent_package.nets:Net", X).assert_refused("no module 'absent_package.nets'", "install it")

    @pytest.mark.parametrize(
        ("arguments", "returned", "flags", "phrases"),
        [
            ("image", "image", "", ["don't fit Net.forward(image)", "under its name"]),
            ("x, y", "x + y", "", ["don't fit Net.forward(x, y)", "'y'"]),
            ("x", "torch.dropout(x, 0.5, True)", "", ["not deterministic", "pass noise in as an input"]),
            ("x", "{'y': x, 'state': object()}", "", ["output state is a", "--ignore state"]),
            ("x", "{'logits': x, 'aux': x}", "--ignore logit", ["did you mean 'logits'"]),
            ("x", "None", "", ["no tensor to compare"]),
        ],
    )
    def test_a_forward_that_cannot_be_checked(self, quick, model_with, arguments, returned, flags, phrases):
        quick(model_with(returned, arguments), f"{X} {flags}").assert_refused(*phrases)

    @pytest.mark.parametrize(
        ("returned", "phrase"),
        [
            ("inputs['absent']", "KeyError"),
            ("inputs['x']", "must return a dict"),
            ("{'x': torch.zeros(99)}", "declared as"),
        ],
    )
    def test_a_bad_input_hook(self, quick, model_with, write, returned, phrase):
        hook = write(f"def draw(inputs, sizes):\n    return {returned}", "hook.py")
        quick(model_with("x"), X, "--make-inputs", f"{hook}:draw").assert_refused("make_inputs", phrase)

    @pytest.mark.parametrize(
        "contents", [b"", b"version https://git-lfs.github.com/spec/v1\n", b"\x08\x09\x3a\xff"]
    )
    def test_a_damaged_onnx_file(self, command, model_with, tmp_path, contents):
        (tmp_path / "m.onnx").write_bytes(contents)
        ran = command(model_with("x"), *X.split(), "--onnx", tmp_path / "m.onnx")
        ran.assert_refused("m.onnx is damaged", "export it again")
