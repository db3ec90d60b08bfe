"""The atlas's specs, and the generator that derives them."""

import json
import re
import sys

import pytest

from everyshape.atlas.catalog import MODELS, OPERATORS, atlas_ids, atlas_subject, left_out
from everyshape.registry import load_cases
from everyshape.sources.shipped import ATLAS
from everyshape.spec.errors import InputError


def shipped(file):
    return json.loads((ATLAS / file).read_bytes())["specs"]


@pytest.fixture
def derive(monkeypatch):
    monkeypatch.syspath_prepend(ATLAS.parent)
    # The folder of these tests has the same name.
    monkeypatch.delitem(sys.modules, "atlas", raising=False)
    from atlas.derive import operators

    return lambda name: json.loads(json.dumps(operators.derive(name)))


@pytest.mark.parametrize(("family", "least"), [(OPERATORS, 550), (MODELS, 100)])
def test_every_spec_is_a_case(family, least):
    selection = load_cases([family])
    assert selection.broken == []
    assert len(selection.subjects) == len(atlas_ids(family)) >= least


def test_the_default_run_leaves_the_atlas_out():
    assert not [subject.id for subject in load_cases().subjects if subject.is_generated]


def test_asking_for_an_operator_with_no_spec_gives_the_reason():
    assert "uninitialised memory" in left_out(OPERATORS)["op/empty_like"]
    with pytest.raises(InputError, match=r"op/empty_like has no spec: .*uninitialised"):
        atlas_subject("op/empty_like")


def test_axes_are_tied_only_where_eager_needs_it(derive):
    specs = derive("mm")
    assert specs == shipped("operators.json")["mm"]
    assert ["float32[a, b]", "float32[b, c]"] in [list(spec["inputs"].values()) for spec in specs]


def test_a_structured_sample_keeps_its_structure(derive):
    structures = [next(iter(spec["structures"].values())) for spec in derive("linalg.cholesky")]
    assert {"@" in structure for structure in structures} == {True}


def test_an_index_is_kept_within_its_axis():
    spans = {spec["inputs"]["index"].partition(":")[2] for spec in shipped("operators.json")["index_select"]}
    assert spans
    assert spans <= {f"0..{dim}-1" for dim in "abcde"}


def test_only_a_test_for_nan_is_given_nan_as_ordinary_input():
    given = [name for name, spec in shipped("operators.json").items() if "remainder(2)" in str(spec)]
    assert "isnan" in given
    assert all(name.startswith("is") for name in given)


def test_an_operator_has_the_arguments_that_models_use_at_sizes_where_they_matter(derive):
    specs = derive("nn.functional.interpolate.nearest")
    assert specs == shipped("operators.json")["nn.functional.interpolate.nearest"]
    assert any(
        "scale_factor=0.6," in spec["code"] and spec["dims"].get("w", [0, 0])[1] > 17 for spec in specs
    )
    assert atlas_subject("op/torchvision.nms").case.requires == ["torchvision"]


@pytest.mark.parametrize(
    ("name", "real"),
    [
        ("swin", {"window_size": 7, "patch_size": 4, "image_size": 224}),
        ("mistral", {"sliding_window": 4096}),
        ("longformer", {"attention_window": 512}),
        ("roberta", {"max_position_embeddings": 514}),
        ("whisper", {"num_mel_bins": 80, "max_source_positions": 1500}),
        ("t5", {"relative_attention_max_distance": 128}),
    ],
)
def test_an_architecture_has_its_real_windows_and_limits(name, real):
    import transformers

    config = transformers.AutoConfig.for_model(name, **shipped("models.json")[name]["config"])
    assert {field: getattr(config, field) for field in real} == real


def test_only_widths_and_depths_are_shrunk_and_the_entry_says_which():
    specs = [spec for spec in shipped("models.json").values() if isinstance(spec, dict)]
    shrunk = {field for spec in specs for field in spec["real"]}
    assert [
        field for field in shrunk if re.search("window|position|patch|stride|chunk|block_size", field)
    ] == []
    summary = atlas_subject("model/bert").summary
    assert "google-bert/bert-base-uncased" in summary
    assert "`hidden_size` 32 for 768" in summary
