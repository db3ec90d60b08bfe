"""The models, inputs and outputs that `check` takes without a wrapper."""

import sys

import pytest

pytestmark = pytest.mark.usefixtures("warm")

X = "--input x=float32[n,3] --dim n=1..6"
# Tracing freezes len(x), so this is right only at the export shape.
WRONG = "x / len(x)"


@pytest.mark.parametrize("name", ["Net", "build", "build()", "instance", "Zoo.small"])
def test_a_class_a_factory_or_an_instance(quick, write, name):
    path = write("""
        class Net(torch.nn.Sequential):
            def __init__(self):
                super().__init__(torch.nn.Linear(3, 4), torch.nn.Dropout())

        def build():
            return Net()

        class Zoo:
            small = Net()

        instance = Net()
        if __name__ == "__main__":
            raise SystemExit("training started")
    """)
    ran = quick(f"{path}:{name}", X)
    assert (ran.code, ran.result["status"]) == (0, "pass")
    assert "6 agree with eager (every shape in range)" in ran.out


def test_siblings_are_imported_from_an_odd_path_and_left_without_bytecode(quick, write, tmp_path):
    write("layer = torch.nn.Linear(3, 2)", "mes modèles/layers.py")
    path = write("from layers import layer", "mes modèles/réseau (2).py")
    assert quick(f"{path}:layer", X).code == 0
    assert not list(tmp_path.rglob("__pycache__"))


def test_a_file_in_a_package_has_its_relative_imports(quick, write):
    write("", "zoo/__init__.py")
    write("layer = torch.nn.Linear(3, 2)", "zoo/layers.py")
    assert quick(f"{write('from .layers import layer', 'zoo/nets.py')}:layer", X).code == 0


def test_an_installed_package_on_a_named_interpreter(quick):
    assert quick("torch.nn:GELU", X, "--python", sys.executable).code == 0


def test_a_transformer_layer_is_exported_as_a_plain_call_would(quick, write):
    """Under no_grad it would take a fused path that has no ONNX form."""
    path = write("net = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)")
    assert quick(f"{path}:net", "--input x=float32[batch,5,8] --dim batch=1..4").code == 0


def test_a_scripted_module_with_nested_outputs(quick, write):
    path = write("""
        class Net(torch.nn.Module):
            def forward(self, x):
                return x + 1, (x * 2, x.sum(0))

        net = torch.jit.script(Net())
    """)
    assert quick(f"{path}:net", X).code == 0


def test_an_edit_to_a_sibling_is_never_answered_from_the_cache(command, write):
    path = write("from layers import Net")
    codes = []
    for returned in ("x / 2", WRONG):
        write(
            f"class Net(torch.nn.Module):\n    def forward(self, x):\n        return {returned}", "layers.py"
        )
        codes.append(command(f"{path}:Net", *X.split(), "--exporter", "torchscript", "--no-diagnose").code)
    assert codes == [0, 1]


@pytest.mark.parametrize(
    ("flags", "shapes"),
    [
        ("--input ' x = Float32 [ n , 3 ] ' --dim ' n = 2 .. 5 '", 4),
        ("--input x=fp32[n,m] --dim n=2-5,m=32,", 4),
        ("--input x=float[n,m] --dim 'n=2..3 m=1..3'", 6),
        ("--input x=torch.float32[n,m,] --dim 'n=(2, 3); m=4'", 2),
        ("--input x=long[n] --dim n=3", 1),
        ("--input x=float32[2,3]", 1),
    ],
)
def test_what_people_type(quick, model_with, flags, shapes):
    ran = quick(model_with("x * 2"), flags)
    assert (ran.code, ran.result["shapes"]["run"], ran.result["shapes"]["exhaustive"]) == (0, shapes, True)


def test_inputs_go_by_keyword_and_constants_reach_forward(quick, model_with):
    model = model_with(f"x * y if exact else {WRONG}", "x, unused=None, *, y, exact=False")
    flags = f"--input y=float32[n,1] {X}"
    assert quick(model, f"{flags} --constant exact=true").code == 0
    assert quick(model, flags).code == 1


def test_a_default_argument_does_not_become_an_input_of_the_graph(quick, model_with):
    assert quick(model_with("x * scale", "x, scale=2.0"), X).code == 0


@pytest.mark.parametrize(
    ("returned", "name"),
    [
        (f"x, None, [x + 1, {WRONG}]", "2[1]"),
        (f"{{'loss': None, 'aux': -x, 'head': {{'logits': {WRONG}}}}}", "head.logits"),
        (f"Output(None, x + 1, (None, {WRONG}))", "hidden[1]"),
        (f"Pair(x + 1, {WRONG})", "scores"),
    ],
)
def test_outputs_are_named_as_the_user_knows_them(quick, write, returned, name):
    path = write(f"""
        import collections, dataclasses

        Pair = collections.namedtuple("Pair", "boxes scores")

        @dataclasses.dataclass
        class Output:
            loss: object
            logits: object
            hidden: object

        class Net(torch.nn.Module):
            def forward(self, x):
                return {returned}
    """)
    ran = quick(f"{path}:Net", X)
    assert (ran.code, ran.result["difference"]["output"]) == (1, name)
    assert name in ran.result["message"]
    assert quick(f"{path}:Net", X, "--ignore", name).code == 0


@pytest.mark.parametrize(
    ("spec", "right", "wrong"),
    [
        ("float16[n,3]", "x.softmax(0)", WRONG),
        ("bfloat16[n,3]", "(x.float() * 3).bfloat16()", "(x.float() / len(x)).bfloat16()"),
        ("int32[n,3]:-9..9", "x * 2", "x + len(x)"),
        ("bool[n,3]", "~x", "x.sum(0) < len(x)"),
    ],
)
def test_each_dtype_passes_when_right_and_fails_when_wrong(quick, model_with, spec, right, wrong):
    ran = quick(model_with(f"{{'right': {right}, 'wrong': {wrong}}}"), f"--input x={spec} --dim n=1..6")
    assert (ran.result["status"], ran.result["difference"]["output"]) == ("mismatch", "wrong")
    assert quick(model_with(right), f"--input x={spec} --dim n=1..6").code == 0


def test_a_hook_makes_inputs_that_the_language_cannot_describe(quick, write):
    path = write("""
        class Net(torch.nn.Module):
            def forward(self, x, order):
                if not torch.jit.is_tracing():
                    assert sorted(order.tolist()) == list(range(len(x)))
                return x[order]

        def shuffle(inputs, sizes):
            return {"order": torch.randperm(sizes["n"])}
    """)
    ran = quick(f"{path}:Net", f"{X} --input order=int64[n]", "--make-inputs", f"{path}:shuffle")
    assert (ran.code, ran.result["shapes"]["run"], ran.result["shapes"]["rejected"]) == (0, 6, 0)


def test_padded_positions_can_be_left_out_and_the_others_still_count(quick, model_with):
    flags = "--input x=float32[b,n] --input mask=mask[b,n] --dim b=1..2,n=1..5"
    ignoring = f"{flags} --ignore-padding 0=mask"
    wrong_at_padding = model_with(f"torch.where(mask == 0, {WRONG}, x)", "x, mask")
    ran = quick(wrong_at_padding, flags)
    assert (ran.code, list(ran.result["replay"]["masks"])) == (1, ["mask"])
    assert quick(wrong_at_padding, ignoring).code == 0
    assert quick(model_with(f"torch.where(mask == 0, x, {WRONG})", "x, mask"), ignoring).code == 1


@pytest.mark.parametrize("example", ["past=3,new=4", "past=6,new=2", "past=6,new=4", "past=0,new=4"])
def test_padding_is_found_in_new_tokens_wherever_the_example_lies_in_its_ranges(quick, model_with, example):
    flags = (
        "--input x=float32[2,new] --input cache=float32[2,past] --input mask=mask[2,past+new] "
        f"--dim past=0..6,new=1..4 --example {example} --ignore-padding 0=mask"
    )
    wrong = "x / len(x.T) + cache.sum()"
    padding = "mask[:, cache.shape[1]:] == 0"
    assert quick(model_with(f"torch.where({padding}, {wrong}, x)", "x, cache, mask"), flags).code == 0
    assert quick(model_with(f"torch.where({padding}, x, {wrong})", "x, cache, mask"), flags).code == 1


def test_a_pinned_stack_runs_the_model_in_place_of_this_interpreter(quick, model_with):
    ran = quick(model_with(WRONG), X, "--torch", "1.12")
    assert (ran.code, ran.result["torch"]) == (1, "1.12.1")
    assert "--torch 1.12.1" in ran.out
