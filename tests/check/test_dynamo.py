"""What needs the dynamo exporter, kept in one module so that it is warmed up once."""

import pytest

pytestmark = pytest.mark.usefixtures("warm")

DYNAMO = ["--exporter", "dynamo", "--shapes", "30", "--no-diagnose"]


def test_the_first_example_is_silently_wrong_under_both_exporters(example):
    ran = example("model.py")
    assert [(r["exporter"], r["status"]) for r in ran.results] == [
        ("torchscript", "mismatch"),
        ("dynamo", "mismatch"),
    ]
    assert all(result["counterexample"]["t"] % 4 for result in ran.results)
    assert example("model.py", replacing=(":Chunk", ":FixedChunk")).code == 0


@pytest.mark.slow
def test_the_kv_cache_wrapper_passes(example):
    ran = example("kv_cache.py")
    assert [(r["status"], r["shapes"]["run"]) for r in ran.results] == [("pass", 150)] * 2


def test_a_decorated_forward_with_a_derived_dim(command, write):
    path = write("""
        import functools

        def logged(forward):
            @functools.wraps(forward)
            def wrapper(self, *arguments, **keywords):
                return forward(self, *arguments, **keywords)
            return wrapper

        class Net(torch.nn.Module):
            @logged
            def forward(self, x, y):
                return x.reshape(-1, 4).sum(1) + y[1:]
    """)
    ran = command(f"{path}:Net", *DYNAMO, "--input", "x=float32[4*k],y=float32[k+1]", "--dim", "k=1..9")
    assert (ran.code, ran.result["shapes"]["run"], ran.result["notes"]) == (0, 9, [])


def test_a_dim_that_became_fixed(command, model_with):
    ran = command(model_with("x / len(x)"), *DYNAMO, "--input", "x=float32[n]", "--dim", "n=1..20")
    assert (ran.code, ran.result["notes"]) == (1, ["n became fixed at 7"])
    assert "n became fixed at 7" in ran.out


def test_dims_that_were_tied(command, model_with):
    model = model_with("x + x.T if x.shape[0] == x.shape[1] else x")
    ran = command(
        model, *DYNAMO, "--input", "x=float32[h,w]", "--dim", "h=2..9,w=2..9", "--example", "h=4,w=4"
    )
    assert (ran.code, ran.result["notes"]) == (1, ["h and w were tied together"])


@pytest.mark.parametrize(("above", "counterexample"), [("x + x", None), ("x", {"n": 1001})])
def test_narrowing_is_a_note_and_the_search_is_aimed_at_it(command, model_with, above, counterexample):
    model = model_with(f"x * 2 if x.shape[0] * 3 <= 3000 else {above}")
    ran = command(model, *DYNAMO, "--input", "x=float32[n]", "--dim", "n=2..5000")
    assert "n was narrowed from 2..5000 to 2..1000" in ran.result["notes"]
    assert (ran.code, ran.result["counterexample"]) == (int(bool(counterexample)), counterexample)


@pytest.mark.parametrize("name", ["S", "N", "gamma", "max"])
def test_a_dim_whose_name_means_something_to_sympy(command, model_with, name):
    inputs = f"x=float32[{name}+1],y=float32[{name}],z=float32[E]"
    model = model_with("x[1:] + y + z.sum()", "x, y, z")
    ran = command(model, *DYNAMO, "--input", inputs, "--dim", f"{name}=2..5,E=2..4")
    assert (ran.code, ran.result["shapes"]["run"], ran.result["notes"]) == (0, 12, [])
