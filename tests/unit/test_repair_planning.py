"""Which plans `fix` tries for a fault, and how it writes them. The fault is a function here, so nothing is exported."""

import contextlib
import dataclasses
from types import SimpleNamespace

import pytest

from everyshape.protocol.repair import Change
from everyshape.repair import splitting
from everyshape.repair.attempts import Attempt
from everyshape.repair.plan import (
    FORGET_SHAPES,
    LOWER_IR,
    NAME_LAST,
    TRIM_INPUTS,
    UNOPTIMIZED,
    Plan,
    RegionExport,
    Site,
    best_export_shape,
    kinds_of,
    shape_in,
    sites_of,
)
from everyshape.repair.repairing import REMEDIES
from everyshape.repair.rewriting import Rewriter, blamed_sites, simplified
from everyshape.repair.splitting import Splitter
from everyshape.spec.domain import Domain
from everyshape.spec.expression import Expression
from everyshape.spec.signature import Signature

EXPORTER = "torchscript"
PATCHES = frozenset({FORGET_SHAPES, TRIM_INPUTS})
CHANGES = [
    Change("Swap", "roll", "Net.forward", "/models/net.py", 10),
    Change("Swap", "roll", "Block.forward", "/models/net.py", 20),
    Change("KeepSymbolic", "len", "Net.forward", "/models/net.py", 11),
]
ROLL, BLOCK_ROLL, LEN = (Site(*change[:3]) for change in CHANGES)


def sequence(longest):
    return Signature({"x": "float32[n]"}, {"n": (1, longest)}, example={"n": 5})


def image():
    return Signature({"x": "float32[h, w]"}, {"h": (1, 9), "w": (1, 9)}, example={"h": 4, "w": 6})


def result(status="mismatch", **fields):
    defaults = {"stage": None, "is_too_new": False, "blame": None, "condition": None}
    return SimpleNamespace(status=status, **{**defaults, **fields})


class PlantedFault:
    """Stands for `Attempts`. A plan's graph is right at the sizes where `is_right(plan, sizes)` is true."""

    graph = None
    original = SimpleNamespace(has_old_axes=False)

    def __init__(self, signature, is_right, changes=(), condition=None, **finding):
        self.signature, self.finding, self.made = signature, result(**finding), {}
        self._is_right, self._changes, self._condition = is_right, changes, condition

    def __call__(self, plan, with_condition=False):
        if plan.sites is None:
            plan = dataclasses.replace(plan, sites=sites_of(self._changes), has_flow=False)
        points = self.domain(plan.guard or "1").points(1000)
        passing = [point for point in points if self._is_right(plan, point)]
        failing = [point for point in points if point not in passing]
        changes = [change for change in self._changes if Site(*change[:3]) in plan.sites]
        outcome = result("mismatch" if failing else "pass")
        condition = self._condition if with_condition else None
        self.made[plan] = Attempt(plan, outcome, changes, passing, failing, condition=condition)
        return self.made[plan]

    def domain(self, *conditions):
        return Domain(self.signature.domain.ranges, [Expression(text) for text in conditions])


def never_right(plan, sizes):
    return False


def single_exports(attempts, layer="unknown"):
    rewriter = Rewriter(attempts, EXPORTER)
    return (attempt for remedy in REMEDIES[layer] for attempt in remedy(rewriter))


def first_passing(attempts):
    return next(attempt.plan for attempt in attempts if attempt.passed)


def exported_at(plan, sizes):
    """The sizes of the export that serves these sizes: that of the first region that holds, else of the last."""
    for region in plan.regions:
        if Expression(region.condition).holds(sizes):
            return dict(region.at)
    return dict(plan.regions[-1].at) if plan.regions else None


def splitter_for(attempts, monkeypatch, tests_at=lambda sizes: []):
    """A splitter after the plain export has failed, for a model whose branches make the tests in `tests_at`."""
    monkeypatch.setattr(splitting, "watching_branches", lambda graph: contextlib.nullcontext(tests_at))
    assert not attempts(Plan(EXPORTER)).passed
    return Splitter(attempts, EXPORTER)


def frozen(measure, example):
    """A fault by which a graph is right only where `measure` is what it was at the export's own sizes."""
    return lambda plan, sizes: measure(sizes) == measure(exported_at(plan, sizes) or example)


class TestPlan:
    def test_the_plain_export_needs_no_remedy(self):
        plan = Plan(EXPORTER)
        assert plan.outer_source() == plan.inner_source() == plan.in_words() == list(plan.with_less()) == []

    def test_open_sites_apply_each_remedy_everywhere(self):
        assert Plan(EXPORTER, None).inner_source() == ["Swap()", "KeepSymbolic()", "Translate()"]

    def test_sites_become_the_arguments_of_their_remedy(self):
        sites = frozenset({ROLL, BLOCK_ROLL, LEN, Site("Translate", "floor_divide", "")})
        assert Plan(EXPORTER, sites).inner_source() == [
            "Swap(roll=['Block.forward', 'Net.forward'])",
            "KeepSymbolic(len=['Net.forward'])",
            "Translate()",
        ]

    def test_steps_act_on_the_graph_or_on_the_export(self):
        steps = frozenset({FORGET_SHAPES, LOWER_IR, UNOPTIMIZED})
        plan = Plan(EXPORTER, steps=steps, at=(("n", 3),), guard="n > 1")
        assert plan.outer_source() == ["LowerIrVersion()", "ForgetShapes()", "Guard(inputs, 'n > 1')"]
        assert plan.inner_source() == ["Unoptimized()", "ExportAt(inputs, n=3)"]
        assert plan.in_words()[-2:] == ["exported at n=3", "made the graph raise unless n > 1"]

    def test_the_source_of_regions_gives_them_back(self):
        regions = (RegionExport("n == 1", (("n", 1),)), RegionExport("n == 2", (("n", 2),)))
        (source,) = Plan(EXPORTER, regions=regions, fixed=("n",)).inner_source()
        given = eval(source, {"Regions": lambda inputs, *each, fixed: (each, fixed), "inputs": None})
        assert given == ((("n == 1", {"n": 1}), ("n == 2", {"n": 2})), ["n"])

    @pytest.mark.parametrize(
        ("count", "words"),
        [
            (1, "exported at n=1"),
            (2, "joined 2 exports under If: n == 1; the rest"),
            (5, "joined 5 exports under If: n == 1; n == 2; n == 3; n == 4; the rest"),
            (6, "joined 6 exports under If: n == 1; n == 2; n == 3; n == 4; ..."),
        ],
    )
    def test_up_to_four_regions_are_listed(self, count, words):
        regions = tuple(RegionExport(f"n == {n}", (("n", n),)) for n in range(1, count + 1))
        assert Plan(EXPORTER, regions=regions).in_words() == [words]

    @pytest.mark.parametrize(("count", "end"), [(4, "net.py:4"), (6, "net.py:4 and 2 more")])
    def test_up_to_four_changed_lines_are_listed(self, count, end):
        changes = [CHANGES[0]._replace(line=line) for line in range(1, count + 1)]
        (words,) = Plan(EXPORTER, frozenset({ROLL})).in_words(changes)
        assert words.startswith("swapped roll for a workaround at ")
        assert words.endswith(end)

    def test_sites_are_grouped_by_what_they_change(self):
        assert kinds_of(sites_of(CHANGES)) == [{LEN}, {ROLL, BLOCK_ROLL}]

    def test_smaller_plans_drop_a_step_the_shape_a_kind_and_then_a_site(self):
        both, steps, at = frozenset({ROLL, BLOCK_ROLL}), frozenset({FORGET_SHAPES}), (("n", 3),)
        assert list(Plan(EXPORTER, both, steps, at).with_less()) == [
            Plan(EXPORTER, both, frozenset(), at),
            Plan(EXPORTER, both, steps),
            Plan(EXPORTER, frozenset(), steps, at),
            Plan(EXPORTER, frozenset({ROLL}), steps, at),
            Plan(EXPORTER, frozenset({BLOCK_ROLL}), steps, at),
        ]


class TestExportShapes:
    @pytest.mark.parametrize(
        ("points", "best"),
        [
            pytest.param([(4, 4), (9, 2)], (9, 2), id="different sizes before near ones"),
            pytest.param([(1, 6), (9, 9)], (9, 9), id="equal sizes before a 1"),
            pytest.param([(8, 2), (5, 6)], (5, 6), id="then the nearest to the example"),
        ],
    )
    def test_the_best_has_the_fewest_coincidences(self, points, best):
        shape = best_export_shape(image(), [{"w": w, "h": h} for h, w in points])
        assert shape == (("h", best[0]), ("w", best[1]))

    def test_the_example_serves_a_region_that_holds_it(self):
        assert shape_in(image(), image().domain) == (("h", 4), ("w", 6))

    def test_a_region_that_would_make_sizes_equal_gets_different_ones(self):
        sizes = dict(shape_in(image(), Domain(image().domain.ranges, [Expression("h == 6")])))
        assert sizes["h"] == 6
        assert sizes["w"] not in (1, 6)

    def test_an_empty_region_has_no_shape(self):
        assert shape_in(image(), Domain(image().domain.ranges, [Expression("h > 9")])) is None


class TestSingleExports:
    def test_the_plain_export_comes_first_and_then_every_change(self):
        first, second, *_ = Rewriter(PlantedFault(sequence(8), never_right, CHANGES), EXPORTER).all_at_once()
        assert first.plan == Plan(EXPORTER)
        assert second.plan == Plan(EXPORTER, frozenset({ROLL, BLOCK_ROLL, LEN}), PATCHES)

    @pytest.mark.parametrize(
        ("finding", "added"),
        [({"stage": "load"}, {NAME_LAST}), ({"stage": "load", "is_too_new": True}, {NAME_LAST, LOWER_IR})],
    )
    def test_a_graph_that_does_not_load_gets_more_steps(self, finding, added):
        _, second, *_ = Rewriter(PlantedFault(sequence(8), never_right, **finding), EXPORTER).all_at_once()
        assert second.plan.steps == PATCHES | added

    @pytest.mark.parametrize(
        ("file", "line", "sites"), [("net.py", 20, {BLOCK_ROLL}), ("other.py", 20, set())]
    )
    def test_the_blamed_sites_are_those_at_the_diagnosed_line(self, file, line, sites):
        attempts = PlantedFault(sequence(8), never_right, CHANGES, blame={"file": file, "line": line})
        assert blamed_sites(attempts, attempts(Plan(EXPORTER, None))) == sites

    def test_a_kind_of_change_that_does_harm_is_left_out(self):
        attempts = PlantedFault(
            sequence(8), lambda plan, _: ROLL in plan.sites and LEN not in plan.sites, CHANGES
        )
        assert first_passing(single_exports(attempts)).sites == {ROLL, BLOCK_ROLL}

    def test_a_slower_swap_takes_the_place_of_one_that_fails(self):
        grouped = Site("Swap", "grouped_conv", "Net.forward")
        changes = [Change("Swap", "conv", "Net.forward")]
        attempts = PlantedFault(sequence(8), lambda plan, _: grouped in plan.sites, changes)
        assert first_passing(single_exports(attempts)).sites == {grouped}

    @pytest.mark.parametrize(
        ("layer", "is_tried"), [("graph-optimizer", True), ("unknown", True), ("runtime", False)]
    )
    def test_the_optimiser_is_turned_off_only_if_it_may_be_at_fault(self, layer, is_tried):
        attempts = PlantedFault(sequence(8), never_right, blame={"layer": layer, "file": None})
        assert any(UNOPTIMIZED in each.plan.steps for each in single_exports(attempts, layer)) == is_tried

    def test_the_failing_shape_nearest_to_the_example_is_exported_at(self):
        attempts = PlantedFault(sequence(12), lambda plan, sizes: plan.at is not None or sizes["n"] < 9)
        assert first_passing(single_exports(attempts)).at == (("n", 9),)

    def test_a_passing_plan_is_cut_down_to_what_it_needs(self):
        def is_right(plan, sizes):
            return BLOCK_ROLL in plan.sites and TRIM_INPUTS in plan.steps

        attempts = PlantedFault(sequence(8), is_right, CHANGES)
        smaller = list(simplified(attempts, attempts(Plan(EXPORTER, None, PATCHES))))
        assert all(attempt.passed for attempt in smaller)
        assert smaller[-1].plan == Plan(EXPORTER, frozenset({BLOCK_ROLL}), frozenset({TRIM_INPUTS}))


class TestSplitting:
    def test_each_path_through_the_branches_gets_a_region(self, monkeypatch):
        def tests_at(sizes):
            return ["n > 0", "n > 8" if sizes["n"] > 8 else "n <= 8"]

        attempts = PlantedFault(sequence(12), frozen(lambda sizes: sizes["n"] > 8, {"n": 5}))
        plan = first_passing(splitter_for(attempts, monkeypatch, tests_at).by_branches())
        # `n > 0` holds everywhere, so it is in no condition.
        assert plan.regions == (RegionExport("n <= 8", (("n", 5),)), RegionExport("n > 8", (("n", 9),)))

    def test_without_branches_the_failing_shapes_get_a_region(self, monkeypatch):
        fault = frozen(lambda sizes: sizes["n"] % 4 == 0, {"n": 5})
        attempts = PlantedFault(sequence(12), fault, condition="n % 4 == 0")
        plan = first_passing(splitter_for(attempts, monkeypatch).by_branches())
        assert plan.regions == (RegionExport("n % 4 == 0", (("n", 4),)), RegionExport("1", (("n", 5),)))

    def test_a_frozen_dim_gets_a_guard_and_no_export_for_each_size(self, monkeypatch):
        attempts = PlantedFault(sequence(6), frozen(lambda sizes: sizes["n"], {"n": 5}), condition="n != 5")
        splitter = splitter_for(attempts, monkeypatch)
        assert list(splitter.by_branches()) == []
        assert first_passing(splitter.guarded()).guard == "n == 5"

    @pytest.mark.parametrize(
        ("condition", "guard"),
        [
            ("h > 7", "h <= 7"),
            ("h == 1 or w < 3", "h != 1 and w >= 3"),
            ("h >= 8 and w != 2", "h < 8 or w == 2"),
            ("1 < h < 4", "not 1 < h < 4"),
        ],
    )
    def test_a_guard_is_the_opposite_of_where_the_graph_fails(self, monkeypatch, condition, guard):
        fails = Expression(condition).holds
        attempts = PlantedFault(image(), lambda plan, sizes: not fails(sizes), condition=condition)
        attempt = next(splitter_for(attempts, monkeypatch).guarded())
        assert (attempt.plan.guard, attempt.passed) == (guard, True)

    def test_a_graph_that_is_right_nowhere_gets_no_guard(self, monkeypatch):
        assert list(splitter_for(PlantedFault(sequence(8), never_right), monkeypatch).guarded()) == []
