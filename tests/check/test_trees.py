"""Inputs and outputs that are trees, and arguments that are no tensors."""

import subprocess
import sys

import pytest
import torch

import everyshape

pytestmark = pytest.mark.usefixtures("warm")

QUICK = {"dims": {"n": (1, 6)}, "exporter": "torchscript", "diagnose": False}
NESTED = "views[0]=float32[n,3],views[1]=float32[n,1],batch.meta.count=int64[n,1]"


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo", "dynamo-axes"])
def test_lists_and_dicts_of_inputs_need_no_wrapper(command, model_with, exporter):
    model = model_with("{'y': [sum(views) * batch['meta']['count']]}", "views, batch")
    ran = command(model, "--input", NESTED, "--dim", "n=1..6", "--exporter", exporter)
    assert (ran.code, ran.result["shapes"]["run"]) == (0, 6)
    assert list(ran.result["graph_dims"]) == ["views[0]", "views[1]", "batch.meta.count"]


@pytest.mark.slow
def test_a_fault_behind_nested_inputs_is_diagnosed_and_reproduced(command, model_with):
    model = model_with("sum(views) * (batch['meta']['count'] + 1) / len(views[0])", "views, batch")
    ran = command(model, "--input", NESTED, "--dim", "n=1..6", "--exporter", "torchscript")
    assert (ran.result["condition"], ran.result["blame"]["line"]) == ("n != 2", 4)
    assert command(*ran.replay).code == 1
    shown = subprocess.run([sys.executable, f"{ran.result['reproducer']}/reproduce.py"], capture_output=True)
    assert (shown.returncode, b"FAULT" in shown.stderr) == (1, True)


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["v[0]", "v[2]"], "with no gap"),
        (["v", "v.x"], "lies inside it"),
        (["v[0]", "v.x"], "with no gap"),
        (["v[-1]"], "cannot be one"),
    ],
)
def test_paths_that_spell_no_tree_are_refused(paths, cause):
    with pytest.raises(everyshape.InputError, match=cause):
        everyshape.check(torch.nn.ReLU(), dict.fromkeys(paths, "float32[n]"), **QUICK)


def test_an_output_that_is_registered_with_torchs_pytree_is_compared(quick, write):
    path = write("""
        from torch.utils import _pytree

        class Cache:
            def __init__(self, keys):
                self.keys = keys

        _pytree.register_pytree_node(
            Cache,
            lambda cache: ([cache.keys], None),
            lambda parts, _: Cache(*parts),
            flatten_with_keys_fn=lambda cache: ([(_pytree.GetAttrKey("keys"), cache.keys)], None),
        )

        class Net(torch.nn.Module):
            def forward(self, x):
                return {"logits": -x, "cache": Cache([x + 1, x / len(x)])}
    """)
    flags = "--input x=float32[n] --dim n=1..6"
    assert quick(f"{path}:Net", flags).result["difference"]["output"] == "cache.keys[1]"
    assert quick(f"{path}:Net", flags, "--ignore", "cache").code == 0


def test_constants_reach_forward_with_their_types(quick, model_with):
    class Net(torch.nn.Module):
        def forward(self, x, size, table):
            assert (size, table) == ((1, [2, (3,)]), {4: float("inf")})
            return x * 2

    constants = {"size": (1, [2, torch.Size([3])]), "table": {4: float("inf")}}
    assert everyshape.check(Net(), {"x": "float32[n]"}, constants=constants, **QUICK).passed
    model = model_with("x[at]", "x, at")
    assert quick(model, "--input x=float32[n,1,2] --dim n=1..6 --constant 'at=(0, 0, 1)'").code == 0


@pytest.mark.parametrize("trap", ["self.table[name]", "1 / 0", "Config()"])
def test_a_slotted_config_with_a_getattr_is_no_finding(quick, write, trap):
    path = write(f"""
        class Config:
            __slots__ = ("table", "limit")

            def __init__(self):
                self.table, self.limit = {{"scale": 2}}, 613

            def __getattr__(self, name):
                return self.table[name] if name == "scale" else {trap}

        class Net(torch.nn.Module):
            config = Config()

            def forward(self, x, config=config):
                return x * self.config.scale if len(x) != config.limit else x
    """)
    assert quick(f"{path}:Net", "--input x=float32[n] --dim n=1..6").code == 0
    assert quick(f"{path}:Net", "--input x=float32[n] --dim n=1..900").result["counterexample"] == {"n": 613}


def test_a_live_model_on_a_gpu_is_checked_on_the_cpu():
    class OnGpu(torch.Tensor):
        """A stand-in, which like a real one cannot be loaded where CUDA is not to be had."""

        device = torch.device("cuda")

        def cpu(self):
            return self.as_subclass(torch.Tensor).clone()

        def __reduce_ex__(self, protocol):
            return int, ("Cannot re-initialize CUDA in forked subprocess",)

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor(2.0).as_subclass(OnGpu))
            self.offset, self.device = torch.tensor(3.0).as_subclass(OnGpu), torch.device("cuda")

        def forward(self, x):
            return x * self.weight + self.offset + torch.ones(1, device=self.device)

    model = Net()
    assert everyshape.check(model, {"x": "float32[n]"}, **QUICK).passed
    assert {model.weight.device.type, model.offset.device.type, model.device.type} == {"cuda"}
