"""What people share must not hold their secrets or their paths: reproducers, JSON and JUnit."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import cloudpickle
import markupsafe._speedups
import numpy as np
import pytest
import torch

from everyshape.worker.capture.surroundings import Restore

SETTINGS = """
TOKEN = "planted-module-global"
PIN = 918273645
GAIN = 1.0
"""
SCRIPT = """
import argparse, collections, dataclasses, os, pathlib
import settings

settings.GAIN = 3.0
SERVER = {"password": "planted-dict-entry", "offset": 0.5}
Login = collections.namedtuple("Login", "scale key")

@dataclasses.dataclass
class Config:
    mode: str = "mean"
    token: str = "planted-dataclass-default"

class Net(torch.nn.Module):
    api_key = "planted-class-attribute"

    def __init__(self):
        super().__init__()
        self.token, self.config, self.login = torch.nn.Linear(4, 4), Config(), Login(2.0, "planted-tuple")
        self.token.owner = "planted-on-a-layer"
        self.environment, self.secret = dict(os.environ), "planted-literal"
        self.arguments = argparse.Namespace(debug=False, folder=pathlib.Path.cwd(), hook="planted-untaken")

    def upload(self):
        return settings.TOKEN, "planted-in-a-method"

    def forward(self, x):
        if self.arguments.debug:
            print(self.arguments.hook)
        y = self.token(x) * settings.GAIN * self.login.scale + SERVER["offset"]
        return y.sum(1) / len(x[0]) if self.config.mode == "mean" else y

example = torch.full((2, 6, 4), 1234.5)
axes = {"x": {0: "batch", 1: "n"}}
torch.onnx.export(Net().eval(), (example,), "model.onnx", dynamo=False, input_names=["x"], dynamic_axes=axes)

import onnx
graph = onnx.load("model.onnx")
onnx.helper.set_model_props(graph, {"trained in": os.getcwd(), "with": settings.TOKEN})
onnx.save(graph, "model.onnx")

class Broken(torch.nn.Module):
    def forward(self, x):
        raise RuntimeError(f"no access to {pathlib.Path.home()}/data with {os.environ['DEPLOY_TOKEN']}")

try:
    torch.onnx.export(Broken(), (example,), "broken.onnx", dynamo=False)
except RuntimeError:
    pass
"""


def every_byte(folder):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        yield path, path.read_bytes()
        if zipfile.is_zipfile(io.BytesIO(path.read_bytes())) and path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                yield from ((path, archive.read(name)) for name in archive.namelist())


@pytest.fixture
def home(tmp_path, write, monkeypatch):
    """A user's home folder, with their project in it as the working folder."""
    write(SETTINGS, "someone/project/settings.py", header="")
    write(SCRIPT, "someone/project/export.py")
    monkeypatch.setenv("HOME", str(tmp_path / "someone"))
    monkeypatch.setenv("EVERYSHAPE_CACHE", str(tmp_path / "someone" / "written"))
    monkeypatch.setenv("DEPLOY_TOKEN", "planted-variable")
    monkeypatch.chdir(tmp_path / "someone" / "project")
    return tmp_path / "someone"


@pytest.mark.parametrize(
    ("flags", "fault"),
    [([], "FAULT: "), pytest.param(["--exporter", "dynamo"], "invalid dimensions", marks=pytest.mark.slow)],
    ids=["its file", "exported anew"],
)
def test_no_planted_token_or_home_path_is_in_any_byte_and_the_fault_still_shows(command, home, flags, fault):
    written = home / "written"
    ran = command(home / "project" / "export.py", "--shapes", 20, "--junit", written / "junit.xml", *flags)
    (written / "results.json").write_text(json.dumps(ran.results))
    for path, contents in every_byte(written):
        for private in (b"planted", os.fsencode(home), (918273645).to_bytes(4, "little")):
            assert private not in contents, path

    (found,) = (result for result in ran.results if result["reproducer"])
    folder = Path(found["reproducer"]).expanduser()
    assert np.float32(1234.5).tobytes() not in (folder / "model.pickle").read_bytes()
    done = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True, cwd=home)
    assert (done.returncode, fault in done.stderr) == (1, True), done.stderr

    listing = (
        (folder / "report.md").read_text().partition("## What the folder holds")[2].partition("\n## ")[0]
    )
    assert all(f"`{path.name}`" in listing for path in folder.iterdir())
    assert "It has text under mode" in listing
    assert any(note.startswith("the reproducer holds the model's weights") for note in found["notes"])
    if not flags:
        (failed,) = (result for result in ran.results if result["stage"] == "export")
        assert "no access to ~/data with $DEPLOY_TOKEN" in failed["message"]


def test_a_model_that_needs_a_secret_is_left_out_and_samples_are_named(command, home, write):
    script = write(
        """
        import os

        class Net(torch.nn.Module):
            key = os.environ["DEPLOY_TOKEN"]

            def forward(self, x):
                return x * len(self.key) + (1 if x.max() > 1000 and x.min() > 1000 else 0)

        torch.onnx.export(Net(), (torch.ones(3),), "m.onnx", dynamo=False, input_names=["x"], dynamic_axes={"x": [0]})
        """,
        "someone/project/keyed.py",
    )
    np.save("patient.npy", np.array([1001.5, 1002.5, 1003.5, 1004.5], np.float32))
    result = command(script, "--samples", "patient.npy", "--shapes", 10).result
    folder = Path(result["reproducer"]).expanduser()
    assert not any(b"planted" in contents for _, contents in every_byte(home / "written"))
    assert "in place of the model: forward reads the value of $DEPLOY_TOKEN" in " ".join(result["notes"])
    is_sampled = 1001.5 in np.load(folder / "inputs.npz")["x"]
    assert is_sampled == ("values from your samples" in result["notes"][-1])
    assert subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True).returncode == 1


def test_an_extension_in_the_home_folder_is_loaded_again_without_its_path(home, monkeypatch):
    """As torchvision's is, for anyone whose environment lies there."""
    library = shutil.copy(markupsafe._speedups.__file__, home / "extension.so")
    monkeypatch.setattr(torch.ops, "loaded_libraries", {str(library)})
    pickled = cloudpickle.dumps(Restore([]))
    assert os.fsencode(home) not in pickled
    torch.ops.loaded_libraries.clear()
    cloudpickle.loads(pickled)
    assert torch.ops.loaded_libraries == {str(library)}


def test_a_frozen_configuration_and_an_own_train_method_leave_the_model_shareable(
    command, write, monkeypatch
):
    code = """
    class Frozen(dict):
        def __delitem__(self, key):
            raise Exception("it is frozen")

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.config, self.is_frozen = Frozen(scale=2.0, key="planted"), False

        def train(self, mode=True):
            return super().train(mode and not self.is_frozen) if self.is_frozen is not None else self

        def forward(self, x):
            return x * self.config["scale"] / len(x)

    torch.onnx.export(Net(), (torch.ones(3),), "net.onnx", dynamo=False, input_names=["x"], dynamic_axes={"x": [0]})
    """
    monkeypatch.chdir((script := write(code, "export.py")).parent)
    folder = Path(command(script, "--shapes", 10).result["reproducer"]).expanduser()
    assert b"planted" not in (folder / "model.pickle").read_bytes()
