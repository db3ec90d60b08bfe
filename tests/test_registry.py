"""The registry's promises, held against the results recorded in `reports/`. Nothing is exported here."""

import dataclasses

import pytest

from everyshape.atlas.catalog import FAMILIES, atlas_ids, is_in_atlas
from everyshape.conformance.matrix import registry_cells
from everyshape.options import Options
from everyshape.registry import load_cases
from everyshape.results.record import Record
from everyshape.results.result import Key, Result, Target
from everyshape.sources.shipped import REPORTS
from everyshape.spec.case import ORIGINAL
from everyshape.stacks.catalog import DEFAULT_TORCH, RUNTIMES, TOOLS, TORCH_STACKS, at_least
from everyshape.stacks.interpreters import Interpreters
from everyshape.table.advice import advise, by_case

TORCHSCRIPT = Target(DEFAULT_TORCH, "torchscript", 17, "ort-cpu")
DYNAMO = Target(DEFAULT_TORCH, "dynamo", 18, "ort-cpu")
TENSORFLOW = Target(DEFAULT_TORCH, "torchscript", 12, "onnx-tf")
ORTMODULE = Target("2.0.1", "torchscript", 17, "ortmodule")
PINNED_TORCHES = [version for version in TORCH_STACKS if version != "latest"]


@pytest.fixture(scope="module")
def registry():
    return load_cases()


@pytest.fixture(scope="module")
def record():
    found = Record(REPORTS)
    assert found, f"{REPORTS} holds no results"
    return found


@pytest.fixture(scope="module")
def results_of(record):
    return by_case(result for result in record.values() if not is_in_atlas(result.case))


def findings(results):
    return [result for result in results if result.variant == ORIGINAL and result.is_finding]


def unanswered(results):
    """One case's findings on the default torch and ort-cpu that no workaround, exporter or opset avoids."""
    return [
        finding
        for finding in findings(results)
        if (finding.torch, str(finding.target.deployment)) == (DEFAULT_TORCH, "ort-cpu")
        and not (advice := advise(finding, results)).workarounds
        and not advice.exports
    ]


def check_answered(case, results):
    left = [] if case.no_workaround else unanswered(results)
    assert not left, f"add a workaround that passes, or no_workaround=, for {[str(r.key) for r in left]}"


def test_at_least_a_hundred_cases_load_and_say_what_they_are(registry):
    assert registry.broken == []
    assert len(registry.subjects) >= 100
    assert [subject.id for subject in registry.subjects if not subject.summary] == []


def test_every_finding_has_a_workaround_advice_or_a_reason(registry, results_of):
    for subject in registry.subjects:
        check_answered(subject.case, results_of[subject.id])


def test_at_most_one_case_in_ten_with_a_finding_gives_only_a_reason(results_of):
    affected = [
        results
        for results in results_of.values()
        if any(finding.target in (TORCHSCRIPT, DYNAMO) for finding in findings(results))
    ]
    assert affected
    assert 10 * sum(bool(unanswered(results)) for results in affected) <= len(affected)


def test_every_workaround_passes_somewhere(registry, record):
    verified = {(result.case, result.variant) for result in record.values() if result.status == "pass"}
    declared = {(subject.id, name) for subject in registry.subjects for name in subject.case.variants}
    assert declared - verified == set()


def made_up(variant, target, status):
    return Result("sizes/len_of_tensor", variant, status=status, **target.as_fields())


class TestTheCheckCanFail:
    finding = made_up(ORIGINAL, TORCHSCRIPT, "mismatch")

    @pytest.fixture
    def case(self):
        return load_cases([self.finding.case]).subjects[0].case

    @pytest.mark.parametrize(
        "others",
        [
            pytest.param([], id="nothing else"),
            pytest.param([made_up("MeanByShape", TORCHSCRIPT, "mismatch")], id="a wrong workaround"),
            pytest.param([made_up("MeanByShape", TORCHSCRIPT, "skip")], id="an untried workaround"),
            pytest.param([made_up("MeanByShape", DYNAMO, "pass")], id="verified on another target"),
            pytest.param([made_up(ORIGINAL, TENSORFLOW, "pass")], id="another runtime"),
            pytest.param([made_up(ORIGINAL, DYNAMO._replace(torch="2.16.0"), "pass")], id="another torch"),
        ],
    )
    def test_a_finding_with_no_answer_fails(self, case, others):
        with pytest.raises(AssertionError, match="sizes/len_of_tensor"):
            check_answered(case, [self.finding, *others])

    @pytest.mark.parametrize(
        "answer",
        [
            pytest.param(made_up("MeanByShape", TORCHSCRIPT, "pass"), id="a workaround"),
            pytest.param(made_up(ORIGINAL, DYNAMO, "pass"), id="the other exporter"),
            pytest.param(made_up(ORIGINAL, TORCHSCRIPT._replace(opset=20), "pass"), id="another opset"),
        ],
    )
    def test_an_answer_is_accepted(self, case, answer):
        check_answered(case, [self.finding, answer])

    def test_a_reason_is_accepted(self, case):
        check_answered(dataclasses.replace(case, no_workaround="ONNX cannot say it."), [self.finding])


@pytest.mark.parametrize("family", RUNTIMES["onnx-tf"].default_families)
def test_every_founding_fault_has_a_workaround_on_its_own_target(family, results_of):
    faults = [
        finding
        for case_id, results in results_of.items()
        if case_id.startswith(f"{family}/")
        for finding in findings(results)
        if finding.target in (TORCHSCRIPT, DYNAMO, TENSORFLOW)
    ]
    assert faults
    assert [str(fault.key) for fault in faults if not advise(fault, results_of[fault.case]).workarounds] == []


@pytest.mark.parametrize(
    ("case_id", "target", "message"),
    [
        ("correlation/dynamic_kernel", TORCHSCRIPT, "convolution for kernel of unknown shape"),
        ("transpose/scripted_squeeze_loop", TORCHSCRIPT, "transpose for tensor of unknown rank"),
        ("unknown_rank/squeeze_before_conv", TENSORFLOW, "Cannot take the length of shape with unknown rank"),
        ("floor_shape/pooled_resize", ORTMODULE, "Invalid item in shape: floor("),
    ],
)
def test_a_founding_error_stands_beside_a_workaround(case_id, target, message, record, results_of):
    result = record[Key(case_id, ORIGINAL, target)]
    assert result.status == "fail"
    assert message in result.message
    assert advise(result, results_of[case_id]).workarounds


@pytest.mark.parametrize("target", [TORCHSCRIPT, DYNAMO], ids=str)
def test_ceiling_by_negation_is_silently_wrong_from_the_first_partial_block(target, record):
    result = record[Key("floor_shape/ceil_by_negation", ORIGINAL, target)]
    assert (result.status, result.counterexample) == ("mismatch", {"batch": 1, "t": 5})


@pytest.mark.parametrize(
    ("case_id", "target", "verdicts"),
    [
        (
            "unfold/one_hot_kernel",
            TORCHSCRIPT._replace(opset=13),
            {"1.8.0": "pass", "1.12.1": "fail at export"},
        ),
        ("recurrent/lstm_two_directions", DYNAMO, {"2.13.0": "fail at run", "2.16.0": "pass"}),
    ],
)
def test_the_record_shows_what_changed_between_versions(case_id, target, verdicts, record):
    recorded = {v: record[Key(case_id, ORIGINAL, target._replace(torch=v))].verdict for v in verdicts}
    assert recorded == verdicts


def test_the_record_names_the_onnxruntime_that_mends_a_fault_and_the_tool_that_brings_one(record, results_of):
    pooled = record[Key("pooling/max_ceil_padded", ORIGINAL, TORCHSCRIPT._replace(runtime="ort-cpu@1.20"))]
    assert advise(pooled, results_of[pooled.case]).fixed_in_runtime == "onnxruntime 1.23.2"
    tagger = record[Key("recurrent/bilstm_tagger", ORIGINAL, DYNAMO._replace(after=("onnxsim",)))]
    assert (tagger.status, tagger.blame["step"]) == ("mismatch", "onnxsim")


def test_no_wrong_export_passes_for_being_narrowed(record):
    wrong = [r for r in record.findings() if r.target in (TORCHSCRIPT, DYNAMO) and not is_in_atlas(r.case)]
    narrowed = [
        record[Key(r.case, ORIGINAL, r.target._replace(after=(tool,)))]
        for r in wrong
        for tool in ("fp16", "int8")
    ]
    assert [str(result.key) for result in narrowed if not result.is_finding] == []


@pytest.mark.parametrize(
    ("torch", "runtime"),
    [
        *((version, "ort-cpu") for version in PINNED_TORCHES),
        *(
            (DEFAULT_TORCH, runtime)
            for runtime in ("onnx-tf", "openvino", "ort-shape-infer", "ort-web", "litert", "opencv")
        ),
        *((DEFAULT_TORCH, f"ort-cpu@{version}") for version in RUNTIMES["ort-cpu"].older),
        *((DEFAULT_TORCH, f"{tool}+ort-cpu") for tool in TOOLS),
    ],
)
def test_the_record_covers_every_case(torch, runtime, registry, record):
    """A cell may be skipped only for its case's `min_torch`, or where shape inference ran and inferred no dim."""
    choice = Options(torch=[torch], runtime=[runtime], matrix=True)
    cells = registry_cells(registry.subjects, choice, Interpreters())
    assert {cell.problem.name for cell in cells} == {subject.id for subject in registry.subjects}
    assert [str(cell.key) for cell in cells if cell.key not in record] == []
    runnable = [cell for cell in cells if at_least(torch, cell.problem.case.min_torch or "0")]
    skipped = [record[cell.key] for cell in runnable if record[cell.key].status == "skip"]
    assert [str(skip.key) for skip in skipped if "inference gave no output dim" not in skip.message] == []


def test_the_record_has_no_invalid_cell_and_none_of_a_case_that_is_gone(registry, record):
    declared = {(subject.id, variant) for subject in registry.subjects for variant in subject.variants}
    declared |= {(case_id, ORIGINAL) for family in FAMILIES for case_id in atlas_ids(family)}
    assert {(key.case, key.variant) for key in record} - declared == set()
    assert [str(key) for key, result in record.items() if result.status == "invalid"] == []
