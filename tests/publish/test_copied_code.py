"""The code that a page offers for copying does what the page says, on each torch that the page names."""

import collections
import json
import shutil
import subprocess

import numpy as np
import pytest

from everyshape.atlas.catalog import atlas_subject
from everyshape.load.case import load_case
from everyshape.registry import load_cases
from everyshape.results.record import Record
from everyshape.search.probe import Probe, make_inputs
from everyshape.sources.shipped import PACKAGE, REPORTS
from everyshape.stacks.build import ensure_built
from everyshape.stacks.catalog import TORCH_STACKS
from everyshape.table.case_summary import CaseSummary
from everyshape.table.export_calls import export_calls

pytestmark = pytest.mark.slow

# As a reader without everyshape would: with a copy of the folder, and `import workarounds`.
RUN_EACH = """
import json, traceback
import numpy as np, torch

for number, each in enumerate(json.load(open("offered.json"))):
    path = f"copied{number}.py"
    code = each["code"].replace("from everyshape import workarounds", "import workarounds")
    open(path, "w").write(code.replace("from everyshape.workarounds", "from workarounds"))
    try:
        copied = __import__(path[:-3])
        if each["module"]:
            stored = np.load(f"inputs{number}.npz")
            inputs = [torch.from_numpy(stored[name]).to(getattr(torch, dtype)) for name, dtype in each["inputs"]]
            getattr(copied, each["module"])().eval()(*inputs) if each["is_flat"] else getattr(copied, each["module"])()
    except Exception:
        print(each["name"], traceback.format_exc())
"""


@pytest.mark.parametrize("torch", [version for version in TORCH_STACKS if version != "latest"])
def test_each_workaround_runs_on_each_torch_that_it_is_verified_on(torch, tmp_path):
    record, offered = Record(REPORTS), []
    verified = collections.defaultdict(set)
    for result in record.values():
        if result.torch == torch and result.status == "pass" and result.variant != "original":
            verified[result.case].add(result.variant)
    for subject in load_cases(list(verified)).subjects:
        case, summary = subject.case, CaseSummary(subject.id, record.of_case(subject.id), subject)
        for name in sorted(verified[subject.id]):
            signature, module = case.signature_of(name), case.variants[name].module
            inputs = make_inputs(signature, Probe.at(signature.example))
            np.savez(
                tmp_path / f"inputs{len(offered)}.npz", **{key: each.array for key, each in inputs.items()}
            )
            offered.append(
                {
                    "name": f"{subject.id} ({name})",
                    "code": summary.variants[name].code,
                    "module": module and module.__name__,
                    "inputs": [(key, each.dtype) for key, each in inputs.items()],
                    "is_flat": list(inputs) == signature.arguments
                    and not (case.constants or case.make_inputs),
                }
            )
    assert sum(each["is_flat"] for each in offered) > 60
    (tmp_path / "offered.json").write_text(json.dumps(offered))
    shutil.copytree(PACKAGE / "workarounds", tmp_path / "workarounds")
    with ensure_built(stack := TORCH_STACKS[torch]):
        done = subprocess.run(
            [stack.interpreter, "-c", RUN_EACH], cwd=tmp_path, capture_output=True, text=True
        )
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_an_architectures_export_calls_give_graphs_with_its_dynamic_axes(tmp_path, monkeypatch):
    import onnxruntime
    import torch

    subject = atlas_subject("model/distilbert")
    case, signature, scope = (
        CaseSummary(subject.id, Record(REPORTS).of_case(subject.id), subject),
        load_case(subject).inputs.signature,
        {},
    )
    exec(case.code, scope)

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = scope["model"]()

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids, attention_mask).logits

    def arrays(sizes):
        return {name: each.array for name, each in make_inputs(signature, Probe.at(sizes)).items()}

    monkeypatch.chdir(tmp_path)
    calls, wrapper, other = list(export_calls(case)), Wrapper().eval(), arrays({"batch": 3, "length": 20})
    assert len(calls) == 3
    for call in calls:
        exec(call.code, scope)
        scope["export"](wrapper, tuple(map(torch.from_numpy, arrays(signature.example).values())))
        (logits,) = onnxruntime.InferenceSession("model.onnx").run(None, other)
        assert logits.shape == (3, 20, 99), call.target
