"""Steering the search at the other side of a guard or a branch."""

import pytest
from harness.support import OWN_CASES, cells_of, run_cases

from everyshape.run.session import ProblemSession
from everyshape.search.cover import breaking, other_paths
from everyshape.spec.domain import Domain
from everyshape.spec.expression import Expression

DOMAIN = Domain({"h": (1, 5000), "w": (1, 5000)}, [Expression("w <= h")])
START = {"h": 7, "w": 5}


@pytest.mark.parametrize("guard", ["h % 997 != 411", "h <= 4000", "h != 3 * w", "h * w != 1001"])
def test_a_guard_is_broken_inside_the_domain(guard):
    (point,) = breaking(DOMAIN, START, [guard])
    assert point in DOMAIN
    assert not Expression(guard).holds(point)


def test_a_guard_that_always_holds_or_cannot_be_read_gives_no_point():
    assert list(breaking(DOMAIN, START, ["h < 6000", "w <= h", "other > 3", "h ** 2 > 3", "4 > 3"])) == []


def test_a_branch_inside_a_branch_is_reached():
    nested = ["(h > 900)", "(w == h - 31)", "(h % 7 == 3)"]

    def tests_at(point):
        taken = next((i for i, test in enumerate(nested) if not Expression(test).holds(point)), len(nested))
        return [*nested[:taken], *(f"not ({test})" for test in nested[taken : taken + 1])]

    assert tests_at(other_paths(DOMAIN, START, tests_at)[-1]) == nested


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_a_needle_is_found_in_a_real_export(workspace, exporter):
    (result,) = run_cases(workspace, OWN_CASES / "planted" / "needle.py", exporter=[exporter])
    assert result.status == "mismatch"
    found = result.counterexample
    assert (found["h"] - found["w"], found["h"] % 7) == (31, 3)


def test_the_guards_of_a_real_export_are_read(workspace):
    (cell,) = cells_of(workspace, OWN_CASES / "planted" / "rare_area.py", exporter=["dynamo"])
    with ProblemSession(workspace) as session, session.run(cell) as run:
        signature = run.graph.signature
        points = breaking(signature.domain, signature.example, run.graph.guards.guards)
        assert 411 in [point["h"] * point["w"] % 997 for point in points]


def test_a_size_in_a_configuration_object_is_tried(workspace):
    (result,) = run_cases(workspace, OWN_CASES / "planted" / "size_in_config.py")
    assert (result.status, result.counterexample) == ("mismatch", {"n": 2719})
