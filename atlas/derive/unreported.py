"""`python -m atlas.derive.unreported [CASE...]`: run a reproducer of each unreported fault, and write its page."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version

import tomllib

from everyshape.report import markup
from everyshape.sources.shipped import ATLAS, REPORTS
from everyshape.spec.files import write_atomically

PAGES = REPORTS / "unreported"
_LIBRARIES = ("torch", "onnxscript", "onnxruntime")


@dataclass(frozen=True)
class Fault:
    """An entry of atlas/unreported.toml, which explains the fields."""

    title: str
    body: str
    inputs: str
    dynamo: bool = False
    arguments: str = "x"
    example: str | None = None
    dynamic: int | list[int | list[int]] | None = None

    def script(self) -> str:
        functional = "\nimport torch.nn.functional as F" if "F." in self.body else ""
        example = f"\nexample = {self._as_tuple(self.example)}" if self.example else ""
        return f"""\
import onnxruntime
import torch{functional}


class Model(torch.nn.Module):
    def forward(self, {self.arguments}):
        return {self.body}


inputs = {self._as_tuple(self.inputs)}{example}
names = {self._names}
torch.onnx.export(
    Model().eval(), {"example" if self.example else "inputs"}, "model.onnx", input_names=names, verbose=False,
    {self._options()},
)
session = onnxruntime.InferenceSession("model.onnx")
(got,) = session.run(None, {{name: x.numpy() for name, x in zip(names, inputs)}})
print("eager      ", Model()(*inputs).tolist())
print("onnxruntime", got.tolist())"""

    @property
    def _names(self) -> list[str]:
        return self.arguments.split(", ")

    def _as_tuple(self, items: str) -> str:
        return f"({items})" if len(self._names) > 1 else f"({items},)"

    def _options(self) -> str:
        options = f"dynamo={self.dynamo}, opset_version={18 if self.dynamo else 17}"
        if self.dynamic is None:
            return options
        given = self.dynamic if isinstance(self.dynamic, list) else [self.dynamic]
        axes = {
            name: each if isinstance(each, list) else [each]
            for name, each in zip(self._names, given, strict=False)
        }
        if not self.dynamo:
            return f"{options}, dynamic_axes={axes}"
        shapes = {
            name: {axis: f"size{axis}" for axis in axes[name]} if name in axes else None
            for name in self._names
        }
        return f"{options}, dynamic_shapes={shapes}"


def faults() -> dict[str, Fault]:
    entries = tomllib.loads((ATLAS / "unreported.toml").read_text(encoding="utf-8"))
    return {case: Fault(**entry) for case, entry in entries.items()}


def output_of(script: str) -> str:
    """What it prints, in a fresh process. Raises RuntimeError unless its two answers differ."""
    with tempfile.TemporaryDirectory() as folder:
        ran = subprocess.run(
            [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, check=False
        )
    lines = ran.stdout.splitlines()[-2:]
    if ran.returncode or len({line.split(None, 1)[1] for line in lines}) < 2:
        raise RuntimeError(f"the script shows no wrong answer:\n{script}\n{ran.stdout}{ran.stderr[-2000:]}")
    return "\n".join(lines)


def page(case: str, fault: Fault) -> str:
    exporter = "The dynamo exporter" if fault.dynamo else "The TorchScript exporter"
    versions = ", ".join(f"{name} {version(name).partition('+')[0]}" for name in _LIBRARIES)
    family, _, name = case.partition("/")
    paragraphs = [
        f"# [ONNX] {markup.prose(fault.title)}",
        f"{exporter} raises no error, and its graph gives another answer than eager torch.",
        markup.block(fault.script(), "python"),
        f"With {versions}, on the CPU, this prints:",
        markup.block(output_of(fault.script()), "text"),
        f"[The case](../families/{family}.md#{name}) has the other versions and exporters, and a workaround.",
    ]
    return "\n\n".join(paragraphs) + "\n"


def main() -> None:
    known = faults()
    for case in sys.argv[1:] or known:
        write_atomically(PAGES / f"{case.partition('/')[2]}.md", page(case, known[case]))
        print(f"{case}: written", flush=True)


if __name__ == "__main__":
    main()
