"""The atlas's specs, and the generator that derives them."""

import json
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


def test_an_architecture_says_which_of_its_windows_and_limits_are_not_the_real_ones():
    assert "`window_size` 4 in place of 7" in atlas_subject("model/swin").summary
    assert "`sliding_window` 8 in place of 4096" in atlas_subject("model/mistral").summary


def test_a_models_thresholds_lie_among_the_sizes_tried():
    mistral = shipped("models.json")["mistral"]
    assert mistral["config"]["sliding_window"] < mistral["dims"]["past"][1]
